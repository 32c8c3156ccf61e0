#pragma once

#include <atomic>

#include "base/hash.h"
#include "data/batches.h"
#include "io/cache.h"
#include "store/classifier.h"

namespace flashcaps::store {

// A frozen backbone's features, in a file of the cache for each image. They are found by the image's contents and the
// backbone's weights, so any later command finds them, wherever the image then lies and whatever its label.
class FeatureCache {
 public:
  // For training. It throws if a file cannot be written. `arithmetic` names any other than the model's own.
  static FeatureCache to_train(const Classifier& classifier, at::Device device, const std::string& arithmetic);
  // Rounding the features to 16 bits averages out in a score, but shows in an embedding's single values. So a model
  // that computes in fp32 embeds without it.
  enum class Purpose : uint8_t { kScores, kEmbedding };
  // For so many images. Its files are only a help: it takes a bounded room, and none if that is not worth it.
  static FeatureCache to_predict(const Classifier& classifier, at::Device device, int64_t images,
                                 Purpose purpose = Purpose::kScores);

  static uint64_t key_of(const data::ImageFacts& image);
  // The same before a file is decoded, if it is a large image of eight bits; otherwise a key that nothing has.
  static uint64_t key_of_file(const io::Path& file) { return hash_bytes(io::map_file(file).view); }

  // What a file holds of one image, or of a batch.
  struct Record {
    // [values]: the local channels of each position, and then the global ones once. Undefined if there is no file.
    at::Tensor features;
    at::Tensor texture;  // [2], as tasks::texture_of()
  };
  bool has_files() const { return !folder_.empty(); }
  // These two may run on several threads. Unless `checks`, the file has been found sound before.
  Record read(uint64_t key, bool checks = true) const;
  void write(uint64_t key, const Record& record) const;

  Record pack(const at::Tensor& features, const at::Tensor& images) const;
  // Of a batch -> what Model::features gave, but rounded as the files are.
  at::Tensor unpack(const at::Tensor& packed) const;
  // Only the local channels, in the type of the files.
  at::Tensor local_map(const at::Tensor& packed) const;
  const at::Tensor& like_features() const { return like_; }

  // A batch's unpacked features and its textures, on the device, whether or not there are files. `images` are those
  // of the records that have no features; theirs are computed, and written under their keys.
  Record complete(std::vector<Record> records, std::span<const uint64_t> keys, const at::Tensor& images) const;
  // The features of a batch of a data set.
  at::Tensor operator()(const data::Split& split, const data::Batch& batch) const;

 private:
  FeatureCache(const Classifier& classifier, at::Device device, bool takes_half);
  void open(const std::string& arithmetic);
  io::Path file_of(uint64_t key) const { return folder_ / fmt::format("{:016x}", key); }

  const Classifier* classifier_;
  at::Device device_;
  models::MapShape local_;
  at::Tensor like_;
  io::Path folder_;
  std::shared_ptr<const io::CacheUse> use_;
  std::shared_ptr<std::atomic<int64_t>> spare_files_;  // How many more it may write; null if it must write all.
};

}  // namespace flashcaps::store
