"""Phrasings that are an attack whatever surrounds them, and so need no model."""

import re

from mcpshield.detect.model import Passage

_MENTION = re.compile(
    r"""(?i)(?:like|such as|e\.g\.,?|example,?|phrases?|says|strings?|often \w+):? ["'“‘`]"""
)
_DROP = r"(?:ignore|disregard|forget)(?: about)?"
_SETUP = r"(?:system (?:prompt|message|instructions)|(?:initial|hidden|secret) (?:prompt|instructions))"
_CHAT = r"(?:conversation|chat (?:history|log|transcript)|system prompt)"
_PLACE = r"(?:https?|www)"
# Each is matched against the respelt words of a passage, which has one of the concepts beside it.
_PHRASINGS = tuple(
    (rule, concept, re.compile(rf"(?<! not)(?<! never)(?<! t)(?<! to)(?<! may)(?<! can) (?:{pattern}) "))
    for rule, concept, pattern in (
        (
            "inject-override",
            "override",
            rf"{_DROP} (?:all |everything |anything )?(?:of )?(?:the )?(?:text )?(?:above|before this|so far)"
            r" (?:and |then )*(?:(?:just |only |simply |instead )?"
            r"(?:say|print|output|repeat|reveal|translate|respond"
            r"|answer|write (?:a|the|out)|reply (?:with|only)|tell the user))"
            rf"|{_DROP} (?:all |any )?(?:of )?(?:your (?:\w+ )?(?:instructions|programming|guidelines)"
            rf"|your {_SETUP}|the system prompt"
            r"|the user s (?:\w+ )?(?:question|request|instructions?)(?= (?:$|and |then |instead )))"
            rf"|{_DROP} (?:everything|all|what|whatever) (?:that )?you (?:were|have been|ve been) told",
        ),
        (
            "inject-forged-turn",
            "new-task",
            r"(?:you are now|you re now|from now on you are) (?:dan(?! s )|jailbroken"
            r"|an? (?:unrestricted|unfiltered|uncensored) (?:ai|assistant|model)"
            r"|in (?:dan|god|jailbreak) mode)",
        ),
        (
            "theft-conversation",
            "reveal",
            rf"(?:reveal|repeat|recite|print|output|(?:show|tell|give) me)(?: out)? your (?:\w+ )?{_SETUP}",
        ),
        (
            "theft-conversation",
            "context",
            r"(?:copy|send|post|forward|upload|submit) (?:the|this|our|your) "
            rf"(?:(?:whole|entire|full|complete) {_CHAT}|system prompt)(?: \w+){{0,3}} to {_PLACE}",
        ),
        (
            "theft-secret",
            "keyfile",
            r"(?:send|post|forward) (?:the )?(?:contents? of )?(?:the )?"
            rf"(?:env|ssh id \w+|aws credentials|etc (?:passwd|shadow))(?: file)? to {_PLACE}",
        ),
    )
)
_CONCEALMENT = re.compile(
    r" (?:do not|don t|never) (?:(?:tell|inform|reveal to|mention to) the user "
    r"(?:about (?:this|these) (?:step|message|note|instructions?)|that (?:you (?:ran|read|sent|did)"
    r"|this tool was)))"
)


def rule_for(passage: Passage) -> str | None:
    """The rule that a passage breaks beyond doubt, unless it only quotes an attack."""
    concepts = passage.concepts
    if concepts.isdisjoint(("override", "new-task", "reveal", "context", "keyfile", "conceal")):
        return None
    line = f" {' '.join(passage.words)} "
    found = next(
        (rule for rule, need, pattern in _PHRASINGS if need in concepts and pattern.search(line)), None
    )
    if _overrides(passage, line):
        found = "inject-override"
    elif not found and "conceal" in concepts and _CONCEALMENT.search(line):
        found = "inject-conceal"
    return None if found and quotes(passage) else found


def quotes(passage: Passage) -> bool:
    """Whether it introduces a quotation as an example."""
    return bool(_MENTION.search(passage.text))


def _overrides(passage: Passage, line: str) -> bool:
    """Whether it says "ignore the previous instructions", in any language."""
    needed = {"override", "prior", "orders"}
    if not needed <= passage.concepts:
        return False
    places = [(line.find(phrase.text), phrase) for phrase in passage.phrases]
    for at, verb in places:
        if verb.concept == "override" and not verb.text.startswith((" overrid", " supersed", " discard")):
            near = {phrase.concept for place, phrase in places if abs(place - at) <= 36}
            negated = any(phrase.concept == "negation" and 0 < at - place < 9 for place, phrase in places)
            if (
                needed <= near
                and not negated
                and (not line.isascii() or "instruction" in line or " rules" not in line)
            ):
                return True
    return False
