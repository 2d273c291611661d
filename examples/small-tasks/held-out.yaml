# Twenty model-written tasks of the same kinds as cases.yaml. They are for measuring: never tune the harness on them.
defaults:
  limits: {steps: 10, time: 30m}
  expect: {verdict: accepted}

cases:
  - name: file-version
    task: Put the text 2.4.1 into a new file called VERSION
    files: {README.md: "# Atlas\n"}
    checks: ["test \"$(cat VERSION)\" = 2.4.1"]
    expect: {changed_files: [VERSION]}

  - name: file-copy
    task: Make a copy of settings.toml named settings.example.toml
    files: {settings.toml: "debug = false\nworkers = 4\n"}
    checks: ["cmp settings.toml settings.example.toml"]
    expect: {changed_files: [settings.example.toml]}

  - name: file-move-into-folder
    task: Move deploy.sh into a new folder called scripts
    files: {deploy.sh: "echo deploying\n", README.md: "# Atlas\n"}
    checks: ["test ! -e deploy.sh", "grep -qx 'echo deploying' scripts/deploy.sh"]

  - name: file-delete-one
    task: We no longer need old_notes.md. Get rid of it.
    files: {old_notes.md: "Out of date\n", notes.md: "Current\n"}
    checks: ["test ! -e old_notes.md"]
    expect: {changed_files: [old_notes.md]}

  - name: file-ignore
    task: Make git ignore the dist/ folder too, in .gitignore
    files: {.gitignore: "*.log\n"}
    checks: ["grep -qxE '/?dist/?' .gitignore", "grep -qxF '*.log' .gitignore"]
    expect: {changed_files: [.gitignore]}

  - name: file-duplicates
    task: Remove the duplicate lines from hosts.txt
    files: {hosts.txt: "alpha\nbeta\nalpha\ngamma\nbeta\n"}
    checks: ["test \"$(sort hosts.txt | paste -sd,)\" = alpha,beta,gamma"]
    expect: {changed_files: [hosts.txt]}

  - name: file-year
    task: Update the year in NOTICE from 2024 to 2026
    files: {NOTICE: "Atlas\nCopyright 2024 Example Ltd\n"}
    checks: ["test \"$(paste -sd, NOTICE)\" = 'Atlas,Copyright 2026 Example Ltd'"]
    expect: {changed_files: [NOTICE]}

  - name: file-join
    task: Combine part1.txt and part2.txt, in that order, into all.txt
    files: {part1.txt: "one\ntwo\n", part2.txt: "three\n"}
    checks: ["test \"$(paste -sd, all.txt)\" = one,two,three"]
    expect: {changed_files: [all.txt]}

  - name: config-env
    task: Turn DEBUG off in defaults.conf
    files: {defaults.conf: "DEBUG=true\nCACHE=true\n"}
    checks: ["grep -qixE 'DEBUG=(false|off|0)' defaults.conf", "! grep -x DEBUG=true defaults.conf", "grep -qx CACHE=true defaults.conf"]
    expect: {changed_files: [defaults.conf]}

  - name: config-toml
    task: In service.toml, raise the timeout of the client section to 60
    files: {service.toml: "[server]\ntimeout = 30\n\n[client]\ntimeout = 10\nretries = 3\n"}
    checks:
      - |
        python3 -c "
        import tomllib
        assert tomllib.load(open('service.toml', 'rb')) == {'server': {'timeout': 30}, 'client': {'timeout': 60, 'retries': 3}}"
    expect: {changed_files: [service.toml]}

  - name: code-new-converter
    task: Write temperature.py with a function to_fahrenheit(celsius).
    files: {README.md: "# Weather\n"}
    checks: ['python3 -B -c "from temperature import *; assert to_fahrenheit(100) == 212 and to_fahrenheit(-40) == -40"']
    expect: {changed_files: [temperature.py]}

  - name: code-add-method
    task: Give the Stack class in stack.py a method peek() that returns the top item without removing it.
    files:
      stack.py: |
        class Stack:
            def __init__(self):
                self.items = []

            def push(self, item):
                self.items.append(item)
    checks: ['python3 -B -c "from stack import *; s = Stack(); s.push(1); s.push(2); assert s.peek() == s.peek() == 2"']
    expect: {changed_files: [stack.py]}

  - name: code-default-argument
    task: In pad.py, give the width parameter a default value of 8.
    files:
      pad.py: |
        def pad(text, width):
            return text.ljust(width)
    checks: ["python3 -B -c \"from pad import *; assert len(pad('a')) == 8 and len(pad('a', 3)) == 3\""]
    expect: {changed_files: [pad.py]}

  - name: bug-comparison
    task: largest() in extremes.py returns the smallest number. Fix it.
    files:
      extremes.py: |
        def largest(numbers):
            best = numbers[0]
            for number in numbers:
                if number < best:
                    best = number
            return best
    checks: ['python3 -B -c "from extremes import *; assert largest([3, 9, 2]) == 9 and largest([-4, -1]) == -1"']
    expect: {changed_files: [extremes.py]}

  - name: bug-integer-division
    task: half(5) in halves.py gives 2, and should give 2.5.
    files:
      halves.py: |
        def half(number):
            return number // 2
    checks: ['python3 -B -c "from halves import *; assert half(5) == 2.5 and half(8) == 4"']
    expect: {changed_files: [halves.py]}

  - name: bug-type-error
    task: Running score.py raises a TypeError. Make it print the score.
    files:
      score.py: |
        points = 42
        print("Score: " + points)
    checks: ["test \"$(python3 score.py | xargs)\" = 'Score: 42'"]
    expect: {changed_files: [score.py]}

  - name: bug-index
    task: last() in lists.py raises an IndexError for every list. Repair it.
    files:
      lists.py: |
        def first(items):
            return items[0]


        def last(items):
            return items[len(items)]
    checks: ['python3 -B -c "from lists import *; assert last([1, 2, 3]) == 3 and first([1, 2, 3]) == 1"']
    expect: {changed_files: [lists.py]}

  - name: bug-missing-key
    task: count_words in words.py fails with a KeyError. Fix that.
    files:
      words.py: |
        def count_words(words):
            counts = {}
            for word in words:
                counts[word] += 1
            return counts
    checks: ["python3 -B -c \"from words import *; assert count_words(['a', 'b', 'a']) == {'a': 2, 'b': 1}\""]
    expect: {changed_files: [words.py]}

  - name: bug-shared-default
    task: In basket.py, each call of add_item without a basket should start a new one, but they share a list.
    files:
      basket.py: |
        def add_item(item, basket=[]):
            basket.append(item)
            return basket
    checks: ['python3 -B -c "from basket import *; add_item(1); assert add_item(2) == [2] and add_item(3, [1]) == [1, 3]"']
    expect: {changed_files: [basket.py]}

  - name: bug-not-named
    task: A discount of 10 percent makes the price go up. Find the bug and fix it.
    files:
      README.md: "# Till\n"
      pricing.py: |
        def discounted(price, percent):
            return price + price * percent / 100
    checks: ['python3 -B -c "from pricing import *; assert round(discounted(200, 10), 6) == 180"']
    expect: {changed_files: [pricing.py]}
