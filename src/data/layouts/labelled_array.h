// What the layouts that keep many images in one file have in common.
#pragma once

#include "data/catalog.h"
#include "data/image_axes.h"

namespace flashcaps::data {

struct FoundArray {
  io::Array array;
  io::Path file;     // That holds its bytes.
  std::string name;  // As users know it, such as "mnist.npz:x_train".
};

struct LabelledArray {
  FoundArray images;
  FoundArray labels;  // Numbers or text, [N], [N,1] or [1,N]; or one-hot, [N,classes].
  std::optional<FoundArray> groups;
  Role role = Role::kTrain;
  AxisHints hints;
  std::map<std::string, FoundArray> possible_ids;
};

// Names for labels that are numbers: the first is for 0. `origin` is for messages.
struct ClassNames {
  std::vector<std::string> names;
  std::string origin;
};

// From the first of these files in the folder, one name a line; none if there is no such file.
ClassNames read_class_names(const io::Path& folder, std::initializer_list<const char*> files);

Catalog catalog_of_arrays(const std::string& layout, const std::vector<LabelledArray>& parts, const ClassNames& classes,
                          const ReadOptions& options);

}  // namespace flashcaps::data
