"""Deciding on pictures by the command."""

import csv
import io


def mark(project, *lines, status=0):
    """Gives the command's result, or its error."""
    writer = csv.DictWriter(text := io.StringIO(), list(dict.fromkeys(name for line in lines for name in line)))
    writer.writeheader()
    writer.writerows(lines)
    path = project.write("marks.csv", text.getvalue())
    arguments = "review", project.name, "--file", path, "--author", "a reviewer"
    return project.run(*arguments, status=status).stderr if status else project.json(*arguments)
