"""The HTML report of a scorecard. `page.render_scorecard_page` fills `templates/scorecard.html`."""
