#pragma once

#include "data/hints.h"
#include "io/array.h"
#include "io/csv.h"
#include "io/table_text.h"

namespace flashcaps::data {

using Cells = std::vector<std::string_view>;

// The rows and columns of a file that has a row for each image: CSV, JSON, or words between spaces. The header may be
// missing, and the columns are then called 1, 2 and so on. It may have titles above it.
class Table {
 public:
  // Finds the delimiter and the first row. `exists` tells whether there is an image of some name.
  Table(io::Bytes text, std::string name, const ReadOptions& options, const io::NamesImage& exists);

  const std::string& name() const { return name_; }
  bool has_header() const { return !header_.empty(); }
  // None if no row names an image or holds one.
  const std::vector<std::string>& columns() const { return columns_; }
  // Throws unless exactly one has this name.
  size_t column(const std::string& name) const;
  // The best of these squeezed names that a column has.
  std::optional<size_t> find_column(const std::vector<std::string>& names) const;
  // Those whose first cells are all different, and name images that exist.
  const std::vector<size_t>& columns_of_names() const { return columns_of_names_; }

  io::CsvReader rows() const { return rows_; }
  // False at the end. There is a cell for each column, or more in a faulty row.
  bool next(io::CsvReader& rows, Cells& cells) const;
  // Of the row that was read last: "labels.csv, line 7".
  std::string place(const io::CsvReader& rows) const;
  // Of the row that is read next: [1,pixels], whole numbers if they all are.
  io::Array pixels(io::CsvReader rows, const std::vector<size_t>& columns) const;

  // If this table gives each image a number: another's text, in which paths replace the numbers that start its lines.
  io::Bytes with_paths_for_numbers(const io::Bytes& other) const;

 private:
  using RowTest = std::function<bool(const Cells&)>;
  bool find_start(const io::Bytes& text, const RowTest& is_header, const RowTest& is_data);
  void find_columns_of_names(const io::NamesImage& exists);

  io::Bytes text_;
  std::string name_;
  io::CsvReader rows_{{}, ','};
  Cells header_;
  std::vector<std::string> columns_;
  std::vector<size_t> columns_of_names_;
};

// The squeezed names of columns that give paths, and of those that may give bare names.
std::vector<std::string> path_names(const ReadOptions& options);
inline std::vector<std::string> bare_names() { return {"imageid", "idcode", "id", "name"}; }

inline constexpr size_t kLeastPixels = 16;
std::optional<double> number_in(std::string_view cell);
// "0 12 255 ..." or "[0, 12, 255, ...]"
bool holds_pixels(std::string_view cell);
// Its text, without quotes or the apostrophe that keeps a spreadsheet from taking it for a formula.
std::string value_in(std::string_view cell);
// The same in lower case, with "1" and "0" for any way to write true and false.
std::string mark_in(std::string_view cell);

}  // namespace flashcaps::data
