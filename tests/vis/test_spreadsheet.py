import os

from hoi_d2.vis.spreadsheet import append_rows


def test_a_table_has_one_byte_order_mark_and_header_however_it_is_continued(tmp_path):
    path = tmp_path / "events.csv"
    append_rows(path, ["verb", "n"], [["骑", 1]])
    append_rows(path, ["verb", "n"], [["é", 2]])
    assert path.read_bytes().decode() == "\ufeffverb,n\r\n骑,1\r\né,2\r\n"
    os.truncate(path, 0)
    append_rows(path, ["verb"], [["拿"]])
    assert path.read_bytes().decode() == "\ufeffverb\r\n拿\r\n"
