"""The elements of XSLT 1.0, each with its attributes."""

_LISTED = """
    apply-imports
    apply-templates select mode
    attribute name namespace
    attribute-set name use-attribute-sets
    call-template name
    choose
    comment
    copy use-attribute-sets
    copy-of select
    decimal-format name decimal-separator grouping-separator infinity minus-sign NaN percent per-mille zero-digit \
        digit pattern-separator
    element name namespace use-attribute-sets
    fallback
    for-each select
    if test
    import href
    include href
    key name match use
    message terminate
    namespace-alias stylesheet-prefix result-prefix
    number level count from value format lang letter-value grouping-separator grouping-size
    otherwise
    output method version encoding omit-xml-declaration standalone doctype-public doctype-system \
        cdata-section-elements indent media-type
    param name select
    preserve-space elements
    processing-instruction name
    sort select lang data-type order case-order
    strip-space elements
    stylesheet id extension-element-prefixes exclude-result-prefixes version
    template match name priority mode
    text disable-output-escaping
    transform id extension-element-prefixes exclude-result-prefixes version
    value-of select disable-output-escaping
    variable name select
    when test
    with-param name select
"""

ATTRIBUTES = {element: attributes for element, *attributes in map(str.split, _LISTED.strip().splitlines())}
