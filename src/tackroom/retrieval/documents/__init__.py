"""Reading PDF, Word, Excel, PowerPoint, HTML and CSV files as text, for knowledge and for attachments."""
