#pragma once

#include <set>

#include "data/hints.h"
#include "io/array.h"
#include "io/csv.h"

namespace flashcaps::data {

// As a labels_key: a column of zeros and ones for each class.
inline constexpr const char* kOneHot = "one-hot";

// A file with a row for each image, which gives its path or its pixels: CSV, JSON lines, or words between spaces. The
// header may be missing, and the columns are then called 1, 2 and so on. It may have titles above it.
class Table {
 public:
  struct Row {
    io::CsvReader start;  // Reads this row next.
    std::string place;    // "labels.csv, line 7"
    std::string path;
    std::string label;  // Empty if its cell is; joined if 0/1 columns mark several labels or none.
    std::string group;
    std::optional<Role> role;
    std::vector<std::pair<std::string, std::string>> possible_ids;  // By their columns' names.
  };

  // Finds the delimiter and the columns.
  Table(io::Bytes text, std::string name, const ReadOptions& options);

  bool lists_images() const { return width_ > 0; }
  // A competition's test.csv has none.
  bool has_labels() const { return has_labels_; }
  // Whether it gives bare names such as "17", which could as well be a list of something else than images.
  bool has_bare_names() const { return columns_.bare_names; }
  bool has_header() const { return !header_.empty(); }
  const std::vector<std::string>& column_names() const { return names_; }
  const std::vector<size_t>& pixel_columns() const { return columns_.pixels; }
  // The 0/1 columns that give its labels, if such do; and those beside them whose names, such as "fold", say otherwise.
  std::set<std::string> label_columns() const;
  std::vector<std::string> unused_flag_columns() const;

  // Where no column is known for the labels: the values of labels_key that could give them. It reads all rows.
  std::vector<std::string> possible_labels() const;

  // Nothing at the end. Throws at a row that is incomplete.
  std::optional<Row> next();
  // [1,pixels], whole numbers if they all are.
  io::Array pixels(io::CsvReader start) const;

 private:
  using Cells = std::vector<std::string_view>;

  struct Columns {
    std::optional<size_t> path;
    std::optional<size_t> label;
    std::optional<size_t> split;
    std::optional<size_t> group;
    std::vector<size_t> pixels;  // A single one holds them all.
    std::vector<size_t> one_hot;
    std::vector<size_t> possible_ids;
    bool bare_names = false;
  };

  // What a column without a use holds, over all rows.
  struct Profile {
    size_t column;
    size_t distinct;
    bool is_binary;
    bool repeats;
  };

  void find_start(const ReadOptions& options, bool needs_labels);
  std::optional<Columns> named_columns(const Cells& cells, io::CsvReader below, const ReadOptions& options,
                                       bool needs_labels) const;
  static std::optional<Columns> unnamed_columns(const Cells& cells, const ReadOptions& options);
  void find_possible_ids();
  std::vector<Profile> profiles() const;

  io::Bytes text_;
  std::string name_;
  int64_t added_lines_ = 0;  // In the CSV text, above the file's own.
  io::CsvReader rows_;
  Columns columns_;
  Cells header_;
  std::vector<std::string> names_;
  size_t width_ = 0;
  bool has_labels_ = false;
  bool ignores_groups_;
  Cells cells_;
};

}  // namespace flashcaps::data
