"""The views of a run: figures, a baseline comparison, JUnit and a page."""
