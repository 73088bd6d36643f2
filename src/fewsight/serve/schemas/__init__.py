"""The API's JSON. Each field's description and example appear in the reference at /docs."""
