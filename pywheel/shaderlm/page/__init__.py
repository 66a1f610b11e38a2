"""The Python side of the page's worker. It runs only in Pyodide."""
