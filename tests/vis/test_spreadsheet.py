import os

from hoi_d2.vis.spreadsheet import open_table, write_rows


def test_a_table_has_one_byte_order_mark_however_it_is_continued(tmp_path):
    path = tmp_path / "events.csv"

    def append(*cells):
        with open_table(path) as table:
            is_new = table.tell() == 0
            write_rows(table, [cells])
        return is_new

    assert append("骑", 1) and not append("é", 2)
    assert path.read_bytes().decode() == "\ufeff骑,1\r\né,2\r\n"
    os.truncate(path, 0)
    assert append("拿")
    assert path.read_bytes().decode() == "\ufeff拿\r\n"
