"""A report as a file: JUnit XML for a CI system, or one page that needs nothing else."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from tackroom.core.util.text import visible
from tackroom.core.util.units import format_duration, format_usd
from tackroom.evals.cases.scores import Report

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def as_junit(report: Report) -> str:
    """A suite for each contender, and a test for each trial."""
    root = Element("testsuites", name="tackroom eval")
    for standing in report.contenders:
        score = standing.score
        planned = len(standing.cases) * report.repeat
        name = f"{standing.label} ({score.scripted_text})" if score.scripted else standing.label
        counts = {"tests": planned, "failures": score.trials - score.passed, "skipped": planned - score.trials}
        suite = SubElement(root, "testsuite", {key: str(count) for key, count in counts.items()}, name=name)
        suite.set("time", f"{score.seconds:.3f}")
        for case in standing.cases:
            trials = {trial.round: trial for trial in case.trials}
            for round in range(1, report.repeat + 1):
                title = f"{case.name} [{round}]" if report.repeat > 1 else case.name
                trial = trials.get(round)
                test = SubElement(suite, "testcase", name=title, classname=standing.label, file=case.file)
                test.set("time", f"{trial.seconds if trial else 0:.3f}")
                if trial is None:
                    SubElement(test, "skipped", message=report.stopped or "It was not run.")
                elif trial.failures:
                    failure = SubElement(test, "failure", message=trial.failures[0].split("\n")[0])
                    failure.text = "\n".join(trial.failures)
                if trial and trial.result:
                    SubElement(test, "system-out").text = f"tackroom show {trial.result.session}"
    indent(root)
    return _NOT_IN_XML.sub("\ufffd", tostring(root, "unicode", xml_declaration=True)) + "\n"


def as_html(report: Report) -> str:
    from tackroom.record.page.rendering import environment_of, stylesheet

    jinja = environment_of(__package__, ".", lambda text: visible(text.replace("\r\n", "\n")))
    jinja.filters |= {"usd": format_usd, "duration": format_duration, "digits": "{:,}".format}
    return jinja.get_template("report.html").render(report=report, style=stylesheet("style.css")[0])
