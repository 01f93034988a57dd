"""The HTML report of one tree. `scorecard` has that of a scorecard.

`page.render_page` fills `templates/` with the results of `sections/`, which read the data from
`context.ReportContext`. `disclosure` decides what is withheld, and `i18n` formats the text.
"""
