#pragma once

#include <ATen/core/Tensor.h>

#include <map>

#include "io/files.h"

namespace flashcaps::data {

struct Split {
  at::Tensor pixels;            // uint8 [N,H,W,C]
  std::vector<int64_t> labels;  // Positions in Dataset::classes.

  int64_t size() const { return std::ssize(labels); }
  // A checksum of the pixels, by which a model or a run recognises the images that it was trained on.
  std::string fingerprint() const;
};

struct Dataset {
  std::string layout;
  std::vector<std::string> classes;
  std::map<std::string, Split> splits;  // Any of "train", "val" and "test"; never empty.

  // The split to train on: "train", or the only one.
  const Split* training_split() const;
};

// Some images of one split, which must outlive it.
struct Subset {
  const Split* split = nullptr;
  std::vector<int64_t> rows;

  int64_t size() const { return std::ssize(rows); }
  static Subset whole(const Split& split);
};

// Recognises the layout from the path.
Dataset load_dataset(const io::Path& path);

}  // namespace flashcaps::data
