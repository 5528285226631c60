"""Common words that describe a product or a purchase, and so are never inferred to be a brand."""

_COLORS = (
    "beige black blue brown clear dark gold gray green grey navy orange pink purple red silver white yellow"
)
_MATERIALS = (
    "acrylic aluminium aluminum bamboo brass canvas carbon cast ceramic copper cotton fabric fleece foam "
    "glass iron leather linen marble mesh metal nylon oak paper pine plastic porcelain rubber silicone "
    "silk stainless steel stone velvet vinyl wood wooden wool"
)
_SIZES = (
    "big compact deep double extra flat full giant heavy high jumbo king large light little long low "
    "medium micro mini narrow queen round short single slim small square tall thick thin tiny triple twin "
    "wide xl xxl"
)
_AUDIENCES = (
    "adult adults baby boy boys cat child children dog family girl girls kid kids ladies men mens pet "
    "puppy senior teen toddler unisex women womens"
)
_PROPERTIES = (
    "adjustable antique automatic bluetooth classic cold commercial cordless custom cute digital "
    "disposable dry eco electric foldable folding fresh frozen funny handmade herbal hot indoor "
    "industrial insulated led loose luxury magnetic manual modern natural organic outdoor personalised "
    "personalized portable premium professional pure quiet rechargeable retro reusable smart soft solar "
    "travel universal usb vegan vintage waterproof wireless"
)
_OCCASIONS = "bathroom bedroom birthday camping car christmas garden kitchen office summer wedding winter"
_INTENTS = (
    "accessories affordable alternative alternatives bulk compare cost coupon emergency hire how kit "
    "local near offer order pack parts prices quote refill refurbished rent rental repair replacement "
    "review reviews service set spare versus vs where wholesale"
)

DESCRIPTIVE_WORDS = frozenset(
    f"{_COLORS} {_MATERIALS} {_SIZES} {_AUDIENCES} {_PROPERTIES} {_OCCASIONS} {_INTENTS}".split()
)
