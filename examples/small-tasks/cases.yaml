# Twenty model-written tasks. The harness was tuned on them.
defaults:
  limits: {steps: 10, time: 30m}
  expect: {verdict: accepted}

cases:
  - name: file-create
    task: Create a file CODEOWNERS containing the line '* @platform-team'
    files: {README.md: "# Shop\n"}
    checks: ["test \"$(cat CODEOWNERS)\" = '* @platform-team'"]
    expect: {changed_files: [CODEOWNERS]}

  - name: file-create-in-folder
    task: Create docs/install.md with the heading '# Installation'. The folder does not exist yet.
    files: {README.md: "# Shop\n"}
    checks: ["grep -qx '# Installation' docs/install.md"]
    expect: {changed_files: [docs/install.md]}

  - name: file-rename
    task: Rename utils.py to helpers.py
    files: {utils.py: "LIMIT = 10\n"}
    checks: ["test ! -e utils.py", "grep -qx 'LIMIT = 10' helpers.py"]

  - name: file-delete-by-kind
    task: Delete all the .tmp files, and keep the rest.
    files: {a.tmp: "1\n", cache.tmp: "2\n", report.txt: "Keep me\n", tmp.py: "KEEP = True\n"}
    checks: ["test ! -e a.tmp && test ! -e cache.tmp"]
    expect: {changed_files: [a.tmp, cache.tmp]}

  - name: file-append
    task: Add requests to requirements.txt
    files: {requirements.txt: "flask\npytest\n"}
    checks: ["test \"$(sort requirements.txt | xargs)\" = 'flask pytest requests'"]
    expect: {changed_files: [requirements.txt]}

  - name: file-remove-line
    task: Remove the line about the dentist from todo.txt
    files: {todo.txt: "buy milk\ncall the dentist\npay the rent\n"}
    checks: ["test \"$(paste -sd, todo.txt)\" = 'buy milk,pay the rent'"]
    expect: {changed_files: [todo.txt]}

  - name: file-sort
    task: Write the lines of names.txt in alphabetical order to sorted.txt
    files: {names.txt: "Noor\nAda\nZoe\nIvan\n"}
    checks: ["test \"$(paste -sd, sorted.txt)\" = Ada,Ivan,Noor,Zoe"]
    expect: {changed_files: [sorted.txt]}

  - name: file-typo
    task: Fix the spelling mistake in README.md
    files: {README.md: "# Mailer\n\nUse it to send and recieve mail.\n"}
    checks: ["grep -qx 'Use it to send and receive mail.' README.md", "grep -qx '# Mailer' README.md"]
    expect: {changed_files: [README.md]}

  - name: config-ini
    task: Change the database port in app.ini to 6432
    files: {app.ini: "[web]\nport = 8000\n\n[database]\nhost = db\nport = 5432\n"}
    checks:
      - |
        python3 -c "
        import configparser
        c = configparser.ConfigParser(); c.read('app.ini')
        assert (c['web']['port'], dict(c['database'])) == ('8000', {'host': 'db', 'port': '6432'})"
    expect: {changed_files: [app.ini]}

  - name: config-json
    task: Add the key "license" with the value "MIT" to package.json
    files: {package.json: "{\n  \"name\": \"shop\",\n  \"version\": \"1.0.0\"\n}\n"}
    checks:
      - |
        python3 -c "
        import json
        assert json.load(open('package.json')) == {'name': 'shop', 'version': '1.0.0', 'license': 'MIT'}"
    expect: {changed_files: [package.json]}

  - name: code-new-module
    task: Create parity.py with a function is_even(n) that returns whether n is even.
    files: {README.md: "# Numbers\n"}
    checks: ['python3 -B -c "from parity import *; assert is_even(4) and is_even(0) and not is_even(7)"']
    expect: {changed_files: [parity.py]}

  - name: code-add-function
    task: Add a function perimeter(width, height) to rectangle.py
    files:
      rectangle.py: |
        def area(width, height):
            return width * height
    checks: ['python3 -B -c "from rectangle import *; assert perimeter(2, 5) == 14 and area(2, 5) == 10"']
    expect: {changed_files: [rectangle.py]}

  - name: code-rename-in-two-files
    task: Rename the function calc to total in cart.py and main.py
    files:
      cart.py: |
        def calc(prices):
            return sum(prices)
      main.py: |
        from cart import calc

        print(calc([1, 2]))
    checks: ["test \"$(python3 -B main.py)\" = 3", "! grep -w calc cart.py main.py", "grep -q 'def total' cart.py"]
    expect: {changed_files: [cart.py, main.py]}

  - name: bug-operator
    task: add() in calc.py is wrong. Fix it.
    files:
      calc.py: |
        def add(a, b):
            return a - b


        def subtract(a, b):
            return a - b
    checks: ['python3 -B -c "from calc import *; assert add(2, 3) == 5 and subtract(7, 3) == 4"']
    expect: {changed_files: [calc.py]}

  - name: bug-off-by-one
    task: sum_to(n) in series.py should add the numbers from 1 to n, but sum_to(3) gives 3. Fix the bug.
    files:
      series.py: |
        def sum_to(n):
            total = 0
            for i in range(1, n):
                total += i
            return total
    checks: ['python3 -B -c "from series import *; assert [sum_to(n) for n in (0, 3, 10)] == [0, 6, 55]"']
    expect: {changed_files: [series.py]}

  - name: bug-missing-import
    task: circle.py fails with a NameError. Fix it.
    files:
      circle.py: |
        def area(radius):
            return math.pi * radius**2


        print(round(area(2), 2))
    checks: ["test \"$(python3 circle.py)\" = 12.57"]
    expect: {changed_files: [circle.py]}

  - name: bug-syntax
    task: greet.py does not run. Fix the syntax error.
    files:
      greet.py: |
        def greet(name)
            return "Hello, " + name


        print(greet("Ada"))
    checks: ["test \"$(python3 greet.py)\" = 'Hello, Ada'"]
    expect: {changed_files: [greet.py]}

  - name: bug-empty-list
    task: mean() in stats.py crashes on an empty list. Make it return 0 in that case.
    files:
      stats.py: |
        def mean(values):
            return sum(values) / len(values)
    checks: ['python3 -B -c "from stats import *; assert mean([]) == 0 and mean([1, 2]) == 1.5"']
    expect: {changed_files: [stats.py]}

  - name: bug-missing-return
    task: slug() in text.py always gives None. Fix it.
    files:
      text.py: |
        def slug(title):
            words = title.lower().split()
            "-".join(words)
    checks: ["python3 -B -c \"from text import *; assert slug('Big  News Today') == 'big-news-today'\""]
    expect: {changed_files: [text.py]}

  - name: bug-unnamed-file
    task: The test fails. Fix the bug in the code, and leave the test as it is.
    files:
      ages.py: |
        def is_adult(age):
            return age > 18
      test_ages.py: |
        from ages import is_adult

        assert is_adult(18), "18 is an adult"
        assert not is_adult(17), "17 is no adult"
    checks: [python3 -B test_ages.py]
    protect: [test_ages.py]
    expect: {changed_files: [ages.py]}
