#pragma once

#include "data/preprocess.h"
#include "io/safetensors.h"
#include "models/model.h"
#include "train/provenance.h"

namespace flashcaps::train {

inline constexpr int kModelFormat = 1;

// A network with all that is needed to use it: what a model file holds.
struct Classifier {
  // Leaves the parameters unallocated. Takes from `settings` only the family's own.
  Classifier(const models::Family& family, const Json& settings, std::vector<std::string> classes,
             data::Preprocessing preprocessing);

  // `path` is a model file, or a run folder, which means its best model.
  static Classifier load(const io::Path& path, at::Device device);
  io::TensorFile to_file(const nn::NamedTensors& weights, int64_t steps_taken) const;

  // Throws if it was trained without labels. `purpose` is for the message.
  void require_classes(std::string_view purpose) const;

  // How to read images for it. `settings` are the user's, of data::reading_schema().
  data::LoadOptions load_options(const Json& settings, bool strict) const;

  const models::Family* family;
  Settings settings;
  std::vector<std::string> classes;  // Empty if it was trained without labels.
  data::Preprocessing preprocessing;
  data::Reading reading;
  Provenance provenance;
  int64_t step = 0;  // At which it was saved.
  std::unique_ptr<models::Model> model;
};

// The first metadata of every safetensors file that we write, and the check on reading one.
std::map<std::string, std::string> file_stamp(const std::string& content, int version);
void require_stamp(const io::Path& path, const io::TensorFile& file, const std::string& content, int newest);

}  // namespace flashcaps::train
