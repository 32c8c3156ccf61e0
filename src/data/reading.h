// A reading of data: which files are its images, and where each one's label, split and group come from. The layouts
// guess readings, one reader obeys them, and the checks try to refute what it finds.
#pragma once

#include <set>

#include "data/hints.h"
#include "io/files.h"

namespace flashcaps::data {

struct Reading {
  // The rows that have this value in this column belong to this split.
  struct SplitMark {
    std::string column;
    std::string value;
    Role split;
  };

  // The images of some folders, of one table or of one array.
  struct Part {
    // The folders that lead to the images, of which an empty name stands for any. More may follow.
    std::vector<std::string> folders;
    std::optional<size_t> label_folder;  // Its position in `folders`.

    std::string table;
    std::string numbering;            // A table that gives the paths, if this one gives only the images' numbers.
    std::string images;               // The table's column of paths, or the array.
    std::vector<size_t> pixels;       // The table's columns, if it has no paths. A single one holds all pixels.
    std::vector<std::string> labels;  // A column or an array; or a column of zeros and ones for each class.
    std::string groups;

    std::vector<SplitMark> split_marks;  // The first that fits counts.
    std::optional<Role> split;           // Of the whole part. With neither, a folder in each image's path may name it.
  };

  std::string layout;  // As the setting calls it.
  io::Path folder;     // Within the data. The parts' folders and the images' names start here.
  std::vector<Part> parts;
  std::vector<Part> side_tables;  // They give only splits and groups.
  std::string label_pattern;      // These two overrule the parts.
  std::string group_pattern;
  std::set<std::string, std::less<>> strays;  // The names of folders that are left out.
  std::set<std::string> masks;                // Kinds of file that are left out too, such as "tiles/*.png".

  std::string kind() const { return layout == "subfolders" ? "folders" : layout; }
  bool has_class_folders() const { return layout.ends_with("folders") && label_pattern.empty(); }
};

// As one sentence.
std::string describe(const Reading& reading);

void to_json(Json& json, const Reading& reading);

}  // namespace flashcaps::data
