"""A clang-tidy check for a miscompilation by GCC 14.

In `Outer{.inner = {}, .later = may_throw()}`, it destroys the members of `inner` twice if the later initialiser throws.
Leaving `inner` out does the same. A named value, or `Inner{}`, is safe.
"""

import json

MOST_MEMBERS = 14

NESTED = (
    "initListExpr(hasType(hasUnqualifiedDesugaredType(recordType())),"
    " anyOf(hasDescendant(cxxConstructExpr()), hasDescendant(cxxBindTemporaryExpr())))"
)
CALL = "callExpr(unless(callee(functionDecl(isNoThrow()))))"
MAY_THROW = f"expr(anyOf({CALL}, hasDescendant({CALL})))"


def tidy_flags() -> list[str]:
    """The flags that add the check to those of .clang-tidy."""
    orders = ", ".join(
        f"allOf(hasInit({first}, {NESTED}), hasInit({later}, {MAY_THROW}))"
        for later in range(MOST_MEMBERS)
        for first in range(later)
    )
    message = "GCC 14 destroys a nested aggregate twice if a later initialiser throws; compute that one beforehand"
    check = {
        "Name": "nested-braces",
        "Query": f'match initListExpr(unless(isExpansionInSystemHeader()), anyOf({orders})).bind("list")',
        "Diagnostic": [{"BindName": "list", "Message": message, "Level": "Warning"}],
    }
    config = {"InheritParentConfig": True, "Checks": "custom-*", "CustomChecks": [check]}
    return ["--experimental-custom-checks", f"--config={json.dumps(config)}"]
