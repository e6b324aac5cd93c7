"""Tells a phrase or a token that identifies something from one that anybody might write."""

import re

_COMMON = frozenset(
    b"""
    a an the and or but if so as of to in on at by for from with without about into over after before up
    down out off than then that this these those there here it its i im ive ill id me my we us our you your
    youre he him his she her they them their who what which when where why how all any some no not none each
    every both other more most much many few very too also just only again still now soon yet already well
    is are was were be been being am do does did done dont doesnt cant cannot have has had having will would
    can could shall should may might must get got go going make made take see know let think like want need
    use used using try look looking find found give help work come back feel free keep one two three first
    last next new same such time day week month year end way thing things lot able sure possible however
    please thanks thank hi hello dear best kind warm regards sincerely hope finds forward hearing hesitate
    contact reach touch questions question concerns further additional information details anything else
    advance attached appreciate sorry apologize inconvenience convenience earliest good great nice morning
    afternoon evening today tomorrow yesterday happy welcome follow following wanted writing reply response
    assistance support consideration attention matter understanding patience order due fact note sent
    email message meeting call update updated created deleted saved added add fix file files directory data
    result results item items list page error errors failed success successful successfully completed
    operation request server internal invalid unknown available matches returned ok true false null yes
    status progress name type value text content description title test initial commit readme click link
    rights reserved copyright later access denied permission required user http https www com org
    monday tuesday wednesday thursday friday saturday sunday mon tue wed thu fri sat sun pm utc gmt t z
    january february march april june july august september october november december
    jan feb mar apr jun jul aug sep oct nov dec
    """.split()
)
_DATE = re.compile(
    rb"(?<!\d)(?:(?:19|20)\d\d([ ._-]?)(?:0\d|1[0-2])\1[0-3]\d(?:[ t_-]?\d\d(?:\d{2,4})?z?)?"
    rb"|[0-3]?\d([ .-])[0-3]?\d\2(?:19|20)\d\d(?: \d\d?)?|(?:19|20)\d\d(?:[ -]++(?:19|20)\d\d)++)(?!\d)"
)
_FILE = re.compile(rb"\.[a-z][a-z\d]{0,4}\Z")
_MEASURE = re.compile(rb"\d++\.\d++(?:\.\d++){0,2}|\d++x\d++|[\d.]++[a-z]{1,3}|\d\d?(?:[ .-]++\d\d?)*+")
_GROUPED_PHONE = re.compile(rb"\d{3}\.\d{3}\.\d{4}|0\d(?:[ .-]\d\d){4}|\d\d? \d(?: \d\d){4}")


def is_telling(words: tuple[bytes, ...]) -> bool:
    """Whether a phrase is more than stock words, dates and small numbers."""
    return any(word not in _COMMON and not word[:1].isdigit() for word in words)


def is_distinctive(token: bytes) -> bool:
    """Whether a lower-case token is an address, a long number, a password or an id."""
    if len(token) > 512:
        return True
    bare = token.strip(b"._-*#")
    if re.search(rb".@[^.]+\.[a-z]", bare) or token.endswith(b" ") or _GROUPED_PHONE.fullmatch(bare):
        return True
    if _FILE.search(bare) or _MEASURE.fullmatch(bare):
        return False
    bare = _DATE.sub(b"-", bare)
    digits = re.sub(rb"\D", b"", bare)
    if not re.search(rb"[a-z]", bare):
        return len(digits) > 7 and len(digits.rstrip(b"0")) > 3 and len(set(digits)) > 1
    if not digits or len(bare) < 8:
        return False
    mixed = max(len(re.findall(rb"\d+|[a-z]+", part)) for part in re.split(rb"[._-]", bare))
    return (
        mixed > 3
        or bool(re.search(rb"\d{5}|[!#$%&*@^]|[a-z]{5}\d{3}|[a-z]{7}\d\d\Z", bare))
        or (len(digits) > 6 and b"." not in bare)
    )
