"""The names that loggers, historians and people give to columns that are not measurements."""

import re
import unicodedata
from functools import lru_cache


def _words(text: str) -> re.Pattern[str]:
    return re.compile("|".join(text.split()))


# These match the whole of a name's `key`.
_WHEN = "(unix|epoch|utc|local|source|server|sample|event|log|elapsed|rel|relative|test|system)?"
TIME = _words(f"""
    {_WHEN}(date(and)?time|time(stamp|string)?|date|tstamp|ts)(utc|gmt|local|[mun]?s|sec|min|h)?
    t epoch(m?s)? unix elapsed stamp xvalue (created|recorded|measured)(at)? seconds? secs?
    datum zeit uhrzeit zeitstempel datum(und)?(uhr)?zeit heure horodatage fecha hora tijd
""")
MILLISECONDS = _words("millitm ms msecs? millis milliseconds?")
CALENDAR = [_words(names) for names in ("year yr yyyy jahr", "month mon monat", "day dd tag")]
CLOCK = {
    "h": _words("hours? hr hh stunde"),
    "min": _words("minutes? mm"),
    "s": _words("seconds? sec ss sekunde"),
}
DATE_PART = _words("year jahr month monat doy jday julianday dayof(year|week) weekday hour(ofday)?")
_ID = "(no|nr|num|number|id|index|code)"
_TAG = "(tag|var|variable|channel|sensor|signal|parameter|characteristic|metric|datapoint)"
TAG = _words(f"""
    {_TAG}(name|id|path|index)? (point|item|node)(name|id) field topic measurand merkmal
    messstelle messpunkt kanal entityid
""")
LABEL = _words(
    "name id key item point path (device|machine|station|asset|equipment|source)(name|id)?"
)
VALUE = _words("""
    (var|tag|raw|int|float|double|num|numeric|measured)?value val v reading measurement result
    (mess)?wert valeur valore?
""")
# The more telling come first: Wonderware writes three of these side by side.
QUALITY = [
    _words("opcquality qualitydetail dataintegrity statuscode validity"),
    _words("(data)?quality(code|flag)? qual qualit[aä]e?t qualit[eé]"),
]
STATUS = _words("status state flags? q qc valid")
STATUS_OF = _words(".+status(code)? sts[0-9]+")
QUALITY_OF = _words("(?P<of>.+?)(quality|qual|q|status|statuscode) (quality|q)(?P<for>.+)")
COUNTER = _words(f"""
    (row|rec|record|line|sample|scan|sweep|seq|sequence|obs|observation|measurement){_ID}?
    (subgroup|group|part|piece|cycle|shot|run|point){_ID}? {_ID} n i idx lfdnr day week
""")
IDENTIFIER = _words(f"""
    (batch|lot|serial|order|job|recipe|operator|machine|cavity|shift|subgroup|station){_ID}?
    (tool|product|program|artikel|produkt|rezept){_ID}?
    (part|sample|record|wafer|device|sensor|tag|line){_ID}
    id unnamed[0-9]* table
""")
PRODUCT = _words(f"""
    (product|recipe|article|grade|variant|sku|part|item|material|program)({_ID}|name|type)?
    (artikel|produkt|rezept|rezeptur|sorte|variante|teil|typ|programm)(nr|nummer|name)?
    produit recette producto receta prodotto ricetta
""")
LINE_STATE = _words("""
    (line|machine|run|operating)?(state|status|mode) (line|machine|is)?running run
    (anlagen|maschinen|betriebs)?(zustand|status) betrieb(sart)? [eé]tat estado stato
""")
TOTAL = _words(".*(count|counter|total|totali[sz]er|z[aä]e?hler)")
FLAG = _words(
    "(is)?(anomaly|changepoint|label|class|fault|faultnumber|outlier|alarm[0-9]*|running|marker|trial)"
)
LIMIT = _words("""
    [lu][sct]l target nominal (low|lower|high|upper)(spec|control)?(limit|tolerance|alarm)
    [uo][gt][wg] sollwert
""")
NOTE = _words("""
    .*(comment|note|remark|event|message|description|annotation|reason|bemerkung|kommentar)s?
    text info user action (coupler|host)(attached|detached|connected) stopped endoffile units?
""")
UNIT_COLUMN = _words("units? (eng|engineering)units? uom einheit")

# These match the whole of a cell.
UNIT = re.compile(
    r"(?i)[\[(].*[\])]|-+|%.{0,3}|°.?|deg\.? ?[cf]?|degrees?.*|units?|volts?|amps?|sec|min"
    r"|[a-zµ]{1,3}[²³23]?/[a-z]{1,3}\^?[²³23]?|[mkµunc](m|g|s|l|v|a|w|n|pa|hz|bar|wh)|h?pa|hz"
    r"|barg?|psig?|rpm|pp[mb]|ts|rn|avg|smp|utc|(yyyy|dd|mm|hh)[-dmyhs:./ ]+|(?-i:[VAWNKmsgl])"
)
STATE = re.compile(
    r"(?i)[-+]?(nan|inf(inity)?)|n/?\.?a\.?|null|none|-+|\?+|\*+|#[a-z/0]+[!?]?|err(or)?"
    r"|bad( .*)?|.{0,20}time ?out|no data|comm fail|shutdown|scan off|pt created|calc failed"
    r"|(over|under) ?(range|flow)|off(line)?|missing|unavailable"
)
SUMMARY = re.compile(
    r"(?i)(grand |sub)?(totals?|sum|summe|gesamt|average|avg|mean|median|mittelwert|count"
    r"|min(imum)?|max(imum)?|st(an)?d(ard)?\.? ?dev\w*)\.?:?"
)
MARKER = re.compile(r"\$RT_\w+\$")  # WinCC notes that its runtime stopped, as if that were a tag


@lru_cache(maxsize=1 << 15)
def key(name: str) -> str:
    """A name without case, punctuation or anything in brackets: "Time_Stamp (UTC)" is timestamp."""
    return re.sub(
        r"[(\[].{0,40}?[)\]]|, ?gmt.*|[\W_]", "", unicodedata.normalize("NFKC", name).casefold()
    )


def tidy(name: str) -> str:
    """Names that look the same are the same."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def is_role(name: str) -> bool:
    return any(role.fullmatch(key(name)) for role in (TIME, TAG, VALUE)) and len(key(name)) > 2
