#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace flashcaps::io {

// Reads the rows of a CSV text, whatever its line ends. Copy it to come back to a row.
class CsvReader {
 public:
  // A row with more comes back with one more than this, so that it cannot fill the memory.
  static constexpr size_t kMostCells = 1'000'000;

  CsvReader(std::string_view text, char delimiter) : rest_(text), delimiter_(delimiter) {}

  // The next row that is not blank, without its trailing empty cells; false at the end. Cells are as the file has
  // them, less the space around them: see csv_value.
  bool next(std::vector<std::string_view>& cells);

  // Where that row starts, from 1.
  int64_t line() const { return row_line_; }
  // Whether a quote was opened and never closed, so that its cell took the rest of the text.
  bool quote_left_open() const { return quote_left_open_; }

 private:
  std::string_view take_cell();

  std::string_view rest_;
  int64_t next_line_ = 1;
  int64_t row_line_ = 0;
  char delimiter_;
  bool quote_left_open_ = false;
};

// A cell without its quotes.
std::string csv_value(std::string_view cell);

// One CSV cell, quoted if need be, that a spreadsheet will not take for a formula.
std::string csv_text(const std::string& text);

}  // namespace flashcaps::io
