"""The tabular recipe: a pack of small, different networks, raced, cross-validated and blended.

`problem` reads the arguments of `fit`, and `fitting` takes the steps: `splits`, `features`,
`goals`, `plans` of `designs`, a `race` of `trials`, `blending`, `intervals` and the record.
"""
