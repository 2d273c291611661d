"""Model-written tasks for the embedded models: the words, the files before, and the files after.

The worked examples were tuned on `tuning`. Do not tune them on the other sets, whose figures are in
docs/guides/local-models.md.
"""


def creating(*rows):
    return [(wording.format(name=name, text=text), {}, {name: text}) for wording, name, text in rows]


SETS = {
    "tuning": creating(
        ("Create a file {name} containing {text}", "hello.txt", "Hello, world"),
        ("Create a file named {name} containing the text '{text}'", "greeting.txt", "good morning"),
        ("Make a file called {name} that says {text}", "note.md", "buy more coffee"),
        ('Write "{text}" to {name}', "out.txt", "tests are green"),
        ("Please create {name} with the content: {text}", "todo.txt", "water the plants"),
        ("Put the word {text} in a new file {name}", "animal.txt", "giraffe"),
        ("Add a file {name} whose only line is {text}", "VERSION", "1.4.2"),
        ("Create a file {name} containing the word {text}.", "color.txt", "purple"),
        ("Save the text '{text}' as {name}", "motto.txt", "Slow and steady"),
        ("Create {name} containing exactly: {text}", "answer.txt", "42"),
        ('Create a file called {name} with the text "{text}".', "README.md", "My first project"),
        ("New file {name}, contents: {text}", "city.txt", "Lisbon"),
        ("Create a file {name} containing {text}", "hi.txt", "hello"),
        ("Can you make {name} and have it contain {text}?", "pet.txt", "a small dog"),
    ),
    "create": creating(
        ("Create a file {name} containing {text}", "welcome.txt", "Welcome aboard"),
        ("Create a file called {name} containing '{text}'.", "plan.md", "ship on Friday"),
        ("Make a new file {name} with the text {text}", "weather.txt", "sunny and warm"),
        ("Write the words {text} into a file named {name}", "quote.txt", "less is more"),
        ('I want a file {name} that contains "{text}"', "title.txt", "The Long Road"),
        ("Please add a file named {name} containing {text}", "NOTICE", "All rights reserved"),
        ("Generate {name} with the single line: {text}", "build_id.txt", "build 7731"),
        ("Create the file {name} and write {text} in it", "team.txt", "Ada and Grace"),
        ("Store '{text}' in a file called {name}", "data.csv", "id,name,age"),
        ("create {name} containing {text}", "ping.log", "pong"),
        ("Create a text file {name} which says '{text}'", "sign.txt", "Keep off the grass"),
        ("Make {name} contain the word {text}", "mood.txt", "cheerful"),
        ("Create a file {name} containing the sentence {text}", "fact.txt", "Owls can turn their heads"),
        ('In a new file {name}, write "{text}"', "memo.txt", "call the bank"),
        ("Produce a file {name} with content {text}", "lang.cfg", "python"),
        ("Create a file {name} containing the number {text}", "count.txt", "1024"),
        ("Could you create a file named {name} with '{text}' inside?", "thanks.md", "Thank you all"),
        ("Write a file {name} containing {text}", "river.txt", "the Nile flows north"),
        ("Set up a file {name} holding the text {text}", "state.txt", "ready"),
        ("Create a new file, {name}, containing: {text}", "bye.txt", "Goodbye for now"),
    ),
    "change": [
        (
            "Change the port in server.conf to 9090",
            {"server.conf": "host = localhost\nport = 8080"},
            {"server.conf": "host = localhost\nport = 9090"},
        ),
        (
            "Set TIMEOUT to 60 in settings.py",
            {"settings.py": "DEBUG = False\nTIMEOUT = 30"},
            {"settings.py": "DEBUG = False\nTIMEOUT = 60"},
        ),
        (
            "In config.yaml, change the level from info to debug",
            {"config.yaml": "level: info\ncolor: true"},
            {"config.yaml": "level: debug\ncolor: true"},
        ),
        (
            "Update the version in project.toml to 2.0.0",
            {"project.toml": 'name = "shop"\nversion = "1.3.0"'},
            {"project.toml": 'name = "shop"\nversion = "2.0.0"'},
        ),
        (
            "The value of workers in pool.json should be 8",
            {"pool.json": '{"workers": 2, "queue": 100}'},
            {"pool.json": '{"workers": 8, "queue": 100}'},
        ),
    ],
}
