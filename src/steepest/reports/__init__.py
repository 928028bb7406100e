"""Result summaries, plots, the HTML report and the workbook."""
