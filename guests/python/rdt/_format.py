"""The numbers of the payload format: CBOR (RFC 8949), in which a handle is a tag around an index into a side list."""

UNSIGNED, NEGATIVE, BYTES, TEXT, ARRAY, MAP, TAG = range(0, 0xE0, 0x20)
FALSE, TRUE, NULL, FLOAT = 0xF4, 0xF5, 0xF6, 0xFB

# Tags that all SDKs share. The first three bytes of each spell `rdt`.
TENSOR, REF, ACTOR, FETCHED = range(0x72647400, 0x72647404)

# Registered tags.
BIG, BIG_NEGATIVE, RECORD, SET = 2, 3, 27, 258

# Tags of this SDK alone. `KEYWORDS` ends a call's arguments, and names the items just before it.
TUPLE, KEYWORDS = 0x72647470, 0x72647471
