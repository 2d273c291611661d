CREATE VIRTUAL TABLE searchable_words USING fts5(
    words, content = searchable, content_rowid = number, tokenize = ascii, detail = none, columnsize = 0
);
CREATE TRIGGER words_are_indexed AFTER INSERT ON searchable BEGIN
    INSERT INTO searchable_words (rowid, words) VALUES (NEW.number, NEW.words);
END;
CREATE TRIGGER words_are_removed AFTER DELETE ON searchable BEGIN
    INSERT INTO searchable_words (searchable_words, rowid, words) VALUES ('delete', OLD.number, OLD.words);
END;
CREATE TRIGGER words_are_replaced AFTER UPDATE ON searchable BEGIN
    INSERT INTO searchable_words (searchable_words, rowid, words) VALUES ('delete', OLD.number, OLD.words);
    INSERT INTO searchable_words (rowid, words) VALUES (NEW.number, NEW.words);
END;
