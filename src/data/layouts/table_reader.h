#pragma once

#include "data/layouts/image_finder.h"
#include "data/layouts/layouts.h"
#include "data/layouts/table.h"

namespace flashcaps::data {

// The tables of one data set: a single one, or one for each split. Their paths are from `root`.
struct TableSet {
  io::Path root;
  io::Path folder;  // The images' names start here.
  std::map<std::optional<Role>, io::Path> by_role;
};

Table open_table(const io::Path& file, const ReadOptions& options);

// Fills `files` as a Proposal's.
Catalog read_tables(const TableSet& tables, const ReadOptions& options, ImageFinder& finder,
                    std::vector<std::string>& files);

// For a table in which no labels were found.
std::string without_labels(const io::Path& file, const Table& table);

}  // namespace flashcaps::data
