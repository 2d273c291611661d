"""The English verbs that describe a change, and putting a sentence that opens with one in another form.

The list is closed. A verb such as "ran" or "looked" tells of the work, and not of the change.
"""

import re
from typing import Literal

# As in "Fix", "Fixed" and "Fixes".
VerbForm = Literal["imperative", "past", "present"]

_REGULAR = """
accept adapt add address adjust align allow annotate append apply avoid batch block bump cache cap catch centralise
centralize change clamp clarify clean clear close collapse combine compute configure consolidate convert copy correct
cover create declare decode decouple deduplicate default defer define delete deprecate describe detect disable display
document downgrade drop eliminate emit enable encode enforce ensure escape exclude expand explain export expose extend
extract filter fix flatten format generate guard handle harden ignore implement import improve include increase
initialise initialize inline insert install integrate introduce limit load lock log lower mark memoise memoize mention
merge migrate modernise modernize modify move normalise normalize optimise optimize parse patch pin polish port prefer
preserve prevent print protect provide prune publish raise reduce refactor refine reformat refresh refuse regenerate
register reimplement reject relax release remove rename reorder reorganise reorganize repair replace report require
resolve restore restrict restructure retry return reuse revert revise reword rework round sanitise sanitize save
separate serialise serialize shorten simplify skip solve sort standardise standardize stop store streamline strip
support swap switch sync tidy tighten track translate treat trim turn tweak unify unpin update upgrade use validate warn
widen wire wrap
"""
# These double their last letter, as in "dropped".
_DOUBLED = "cap drop emit format log pin prefer reformat skip stop strip swap trim unpin wrap"
# The past tense, and then the participle where that differs.
_IRREGULAR = {
    "bring": ("brought",),
    "build": ("built",),
    "catch": ("caught",),
    "cut": ("cut",),
    "give": ("gave", "given"),
    "hide": ("hid", "hidden"),
    "keep": ("kept",),
    "let": ("let",),
    "make": ("made",),
    "put": ("put",),
    "rebuild": ("rebuilt",),
    "reset": ("reset",),
    "rewrite": ("rewrote", "rewritten"),
    "send": ("sent",),
    "set": ("set",),
    "show": ("showed", "shown"),
    "speed": ("sped",),
    "split": ("split",),
    "take": ("took", "taken"),
    "teach": ("taught",),
    "throw": ("threw", "thrown"),
    "write": ("wrote", "written"),
}
# A further verb of the same sentence, as in "Fixed the loop and added a test". After a participle it is an adjective,
# as in "unused and deprecated functions".
_JOINED_VERB = re.compile(r"(?<!ed)((?:,|,? and|,? then|,? and then|,? and also) )([a-z]+)(?= \S)")
_OBJECT = re.compile(r" (?:an?|the|its?|their|them|all|some|two|three|new|tests?)\b| `")


def _past(verb: str) -> tuple[str, ...]:
    if verb in _IRREGULAR:
        return _IRREGULAR[verb]
    if verb in _DOUBLED.split():
        return (f"{verb}{verb[-1]}ed",)
    if re.search("[^aeiou]y$", verb):
        return (f"{verb[:-1]}ied",)
    return (f"{verb.removesuffix('e')}ed",)


def _present(verb: str) -> str:
    if re.search("[^aeiou]y$", verb):
        return f"{verb[:-1]}ies"
    return f"{verb}es" if verb.endswith(("s", "x", "ch", "sh")) else f"{verb}s"


_VERBS = (*_REGULAR.split(), *_IRREGULAR)
_FORMS: dict[str, tuple[str, VerbForm]] = {
    **{past: (verb, "past") for verb in _VERBS for past in _past(verb)},
    **{_present(verb): (verb, "present") for verb in _VERBS},
    **{verb: (verb, "imperative") for verb in _VERBS},
}


def parse_verb(word: str) -> tuple[str, VerbForm] | None:
    """The verb that a word is a form of, and which form. None for any other word."""
    return _FORMS.get(word.lower())


def in_form(sentence: str, form: VerbForm) -> str:
    """The sentence with its opening verb in lower case and in this form, as are the verbs joined to that."""
    first, space, rest = sentence.partition(" ")
    parsed = parse_verb(first)
    if parsed is None:
        return sentence
    verb, given = parsed

    def joined(found: re.Match[str]) -> str:
        other = parse_verb(found[2])
        if other is None or other[1] != given:
            return found[0]
        # Many of these verbs are nouns too, as in "headers and filters".
        if given != "past" and not _OBJECT.match(rest, found.end()):
            return found[0]
        return found[1] + _inflected(other[0], form)

    return _inflected(verb, form) + space + _JOINED_VERB.sub(joined, rest)


def _inflected(verb: str, form: VerbForm) -> str:
    return {"imperative": verb, "past": _past(verb)[0], "present": _present(verb)}[form]
