// What a model makes of many images, and its two files: NAME.npy, and the description NAME.npy.json.
#pragma once

#include "store/classifier.h"

namespace flashcaps::search {

inline constexpr int kEmbeddingFormat = 2;

// Enough to find the images again.
struct Origin {
  std::string data;
  std::string split;
  int64_t limit = 0;
  std::map<std::string, std::string> reading;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Origin, data, split, limit, reading)
FLASHCAPS_ALSO_ORDERED(Origin, data, split, limit, reading)

struct Embedding {
  at::Tensor vectors;    // [images,dims], fp32, on the CPU
  std::string features;  // As Embedder's.
  std::vector<std::string> paths;
  std::vector<std::string> labels;  // Empty if the data has none.
  std::string model_digest;
  std::string images_digest;
  Origin origin;
};

// Turns images into vectors, with a model that must outlive it.
class Embedder {
 public:
  // `features` is "capsules", for the class capsules one after another, or "global", for the mean of the global code.
  // By default it is the first, unless the model was trained without labels.
  Embedder(const store::Classifier& classifier, const std::optional<std::string>& features, int64_t batch_size,
           at::Device device);

  const std::string& features() const { return features_; }
  // A batch's features, from the backbone -> [B,dims] on the CPU
  at::Tensor operator()(const at::Tensor& features) const;
  at::Tensor vectors_of(const models::Output& output) const;
  // Leaves the origin to the caller.
  Embedding operator()(const data::Dataset& dataset, const std::vector<data::Subset>& subsets) const;

 private:
  const store::Classifier& classifier_;
  std::string features_;
  int64_t batch_size_;
  at::Device device_;
};

// Of the weights, and of the pixels in their order. Saved embeddings hold them, so their values must never change.
std::string model_digest(const store::Classifier& classifier);
std::string images_digest(const std::vector<data::Subset>& subsets);

io::Path description_of(const io::Path& vectors);
bool is_saved_embedding(const io::Path& path);
Embedding load_embedding(const io::Path& path);

// An embedding's two files as an io::Output. Of two processes that write them, one's pair wins whole.
class EmbeddingOutput {
 public:
  explicit EmbeddingOutput(io::Path path);
  void write(const Embedding& embedding) const;

 private:
  void check() const;
  io::Path path_;
};

}  // namespace flashcaps::search
