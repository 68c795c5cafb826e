"""This site's side of the API: keys, throttles, routes and documentation."""
