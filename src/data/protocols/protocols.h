// Data sets that are generated from another, to test what capsules are said to be for. docs/methods.md defines them.
#pragma once

#include <ATen/core/Tensor.h>

#include <map>

#include "io/files.h"

namespace flashcaps::data {

// As users name one: PROTOCOL, or PROTOCOL:SOURCE.
struct GeneratedData {
  std::string protocol;
  std::string source;  // A path or a known name; empty if the protocol has no usual one.

  // Nothing if `data` is a path that exists, or names no protocol.
  static std::optional<GeneratedData> named(const std::string& data);
  std::string name() const { return protocol + ':' + source; }
  // A folder of arrays in the cache, which is made if it is not there.
  io::Path locate() const;
};

struct GeneratedSplit {
  at::Tensor images;  // 8 bits, [N,height,width,channels]
  at::Tensor labels;  // [N], or zeros and ones [N,classes]
  at::Tensor groups;  // [N], equal for images of one thing; or undefined
};
struct Generated {
  std::vector<std::string> classes;
  std::map<std::string, GeneratedSplit> splits;
};

// How many images are made from each of the source's.
struct Copies {
  int64_t train = 1;
  int64_t val = 1;
  int64_t test = 1;
};

Generated affine_digits(const io::Path& source, const Copies& copies);
Generated overlapping_digits(const io::Path& source, const Copies& copies);
Generated new_viewpoints(const io::Path& source, const Copies& copies);

}  // namespace flashcaps::data
