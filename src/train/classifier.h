#pragma once

#include "data/preprocess.h"
#include "io/safetensors.h"
#include "models/model.h"
#include "train/provenance.h"

namespace flashcaps::train {

inline constexpr int kModelFormat = 2;

// A layer is a parameter's name without its last part, and includes its norm.
struct TransferredLayers {
  std::vector<std::string> loaded;
  std::vector<std::string> left;     // Of the weights.
  std::vector<std::string> started;  // Of the model.

  Json to_json() const { return {{"loaded", loaded}, {"left", left}, {"new", started}}; }
};

// A network with all that is needed to use it: what a model file holds.
struct Classifier {
  // Leaves the parameters unallocated. Takes from `settings` only the family's own.
  Classifier(const models::Family& family, const Json& settings, std::vector<std::string> classes,
             data::Preprocessing preprocessing);

  // `path` is a model file, or a run folder, which means its best model.
  static Classifier load(const io::Path& path, at::Device device);
  // `name` is for messages.
  static Classifier parse(const io::Bytes& contents, const std::string& name, at::Device device);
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
  bool learnt_deep_images = false;  // Of over eight bits. Its range then means something, even if it is empty.
  std::optional<TransferredLayers> transferred;  // None if it started from no weights, or is of format 1.
  int64_t step = 0;                              // At which it was saved.
  std::unique_ptr<models::Model> model;
};

// The first metadata of every safetensors file that we write, and the check on reading one.
std::map<std::string, std::string> file_stamp(const std::string& content, int version);
void require_stamp(const io::Path& path, const io::TensorFile& file, const std::string& content, int newest);

}  // namespace flashcaps::train
