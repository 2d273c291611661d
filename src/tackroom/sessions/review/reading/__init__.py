"""Reading a change as a reviewer does: file by file and line by line, with its history and its authors."""
