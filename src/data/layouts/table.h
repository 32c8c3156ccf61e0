#pragma once

#include "data/reading.h"
#include "io/array.h"
#include "io/csv.h"

namespace flashcaps::data {

// A CSV file with a row for each image, which gives its path or its pixels. The header may be missing, and may have
// titles above it.
class Table {
 public:
  struct Row {
    io::CsvReader start;  // Reads this row next.
    std::string place;    // "labels.csv, line 7"
    std::string path;
    std::string label;
    std::string group;
    std::optional<Role> role;
    std::vector<std::pair<std::string, std::string>> possible_ids;  // By their columns' names.
  };

  // Finds the delimiter and the columns.
  Table(io::Bytes text, std::string name, const ReadOptions& options);

  // Whether it has images with labels at all. A competition's test.csv has none.
  bool has_labels() const { return has_labels_; }
  // Whether it gives bare names such as "17", which could as well be a list of something else than images.
  bool has_bare_names() const { return columns_.bare_names; }
  const std::vector<size_t>& pixel_columns() const { return columns_.pixels; }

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
    std::vector<size_t> pixels;
    std::vector<size_t> possible_ids;
    bool bare_names = false;
  };

  std::optional<Columns> named_columns(const Cells& cells, io::CsvReader below, const ReadOptions& options) const;
  static std::optional<Columns> unnamed_columns(const Cells& cells);
  void find_possible_ids();
  void find_start(const ReadOptions& options);

  io::Bytes text_;
  std::string name_;
  io::CsvReader rows_;
  Columns columns_;
  Cells header_;
  size_t width_ = 0;
  bool has_labels_ = false;
  bool ignores_groups_;
  Cells cells_;
};

}  // namespace flashcaps::data
