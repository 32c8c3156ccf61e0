// Images that the user hands over, as opposed to a data set.
#pragma once

#include <variant>

#include "api/api.h"
#include "io/array.h"
#include "store/feature_cache.h"

namespace flashcaps::api {

// The path of an image file, a folder of them or a file of arrays; an image file's contents; or one or more images.
using Input = std::variant<Path, io::Bytes, io::Array>;

// A batch of those that could be read.
struct InputBatch {
  std::vector<std::string> names;
  std::vector<Path> files;       // Empty for an image that is no file of its own.
  std::vector<uint64_t> keys;    // As store::FeatureCache::key_of().
  std::vector<ImageSize> sizes;  // Of the images as they were given, unless they were not decoded.
  // A model that takes tiles has a row of the tensors below for each of those.
  at::Tensor images;  // [B,channels,height,width], on the CPU; with features, only those that were not cached.
  at::Tensor features, texture;  // On the device.
};
using InputVisitor = std::function<void(const InputBatch& batch)>;

class Inputs {
 public:
  // Lists the images, but reads none. The classifier must outlive it.
  Inputs(const std::vector<Input>& inputs, const store::Classifier& classifier, const DataOptions& reading);

  int64_t size() const;
  // The same, but the windows of a recording count as one.
  int64_t count_wholes() const;
  // Leaves out the files that fail the test. Throws, with `purpose` in the message, unless all are files.
  void keep_files(std::string_view purpose, const std::function<bool(const Path&)>& test);

  // Both show their progress, and throw if no image can be read.
  void for_each_batch(int64_t batch_size, const InputVisitor& visit) const { read(batch_size, nullptr, visit); }
  // With features in place of the images. A large file whose features the cache has is not even decoded.
  void for_each_batch_of_features(int64_t batch_size, at::Device device, const InputVisitor& visit,
                                  store::FeatureCache::Purpose purpose = store::FeatureCache::Purpose::kScores) const;

 private:
  void read(int64_t batch_size, const store::FeatureCache* cache, const InputVisitor& visit) const;

  const store::Classifier& classifier_;
  std::vector<data::ImageSource> sources_;
  bool is_piece_;  // Of a longer list, whose owner shows the progress.
};

}  // namespace flashcaps::api
