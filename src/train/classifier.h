#pragma once

#include "data/preprocess.h"
#include "data/splits.h"
#include "io/safetensors.h"
#include "models/model.h"

namespace flashcaps::train {

inline constexpr int kModelFormat = 1;

// Which images a model has seen, and for how many steps.
struct Provenance {
  std::string fingerprint;  // Of the split that it was trained on.
  data::SplitRule split;
  int64_t step = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Provenance, fingerprint, split, step)

// A network with all that is needed to use it: what a model file holds.
struct Classifier {
  // Leaves the parameters unallocated. Takes from `settings` only the family's own.
  Classifier(const models::Family& family, const Json& settings, std::vector<std::string> classes,
             data::Preprocessing preprocessing);

  // `path` is a model file, or a run folder, which means its best model.
  static Classifier load(const io::Path& path, at::Device device);
  io::TensorFile to_file(const nn::NamedTensors& weights, int64_t step) const;

  const models::Family* family;
  Settings settings;
  std::vector<std::string> classes;
  data::Preprocessing preprocessing;
  Provenance provenance;
  std::unique_ptr<models::Model> model;
};

// The first metadata of every safetensors file that we write, and the check on reading one.
std::map<std::string, std::string> file_stamp(const std::string& content, int version);
void require_stamp(const io::Path& path, const io::TensorFile& file, const std::string& content, int newest);

}  // namespace flashcaps::train
