"""The plots of the HTML pages. Importing one loads Matplotlib."""
