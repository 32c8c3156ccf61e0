// The file is a list of records: the hash of an image as the model gets it, the hash of its features, and the features.
#include "train/kept_features.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include <cstring>
#include <unordered_map>

#include "base/hash.h"
#include "base/progress.h"
#include "io/cache.h"
#include "ops/support.h"

namespace flashcaps::train {
namespace {

using RecordHead = std::array<uint64_t, 2>;

std::string_view bytes_in(const at::Tensor& contiguous) {
  return {static_cast<const char*>(contiguous.const_data_ptr()), contiguous.nbytes()};
}

// Of all that decides the features of an image.
uint64_t backbone_digest(const store::Classifier& classifier) {
  uint64_t digest =
      hash_bytes(to_text({classifier.settings(), classifier.preprocessing.height, classifier.preprocessing.width}));
  for (const auto& [name, tensor] : classifier.model->parameters.tensors()) {
    if (name.starts_with(classifier.model->backbone_group()) || name.starts_with("input."))
      digest = hash_bytes(bytes_in(tensor.cpu().contiguous()), digest);
  }
  return digest;
}

// Where the features of each sound record start. What a crash has left of a last one is cut off.
std::unordered_map<uint64_t, uint64_t> read_index(const io::Path& path, uint64_t feature_bytes) {
  std::unordered_map<uint64_t, uint64_t> index;
  if (!std::filesystem::exists(path)) return index;
  const uint64_t record_bytes = sizeof(RecordHead) + feature_bytes;
  std::filesystem::resize_file(path, std::filesystem::file_size(path) / record_bytes * record_bytes);
  const io::Bytes file = io::map_file(path);
  for (uint64_t at = sizeof(RecordHead); at < file.view.size(); at += record_bytes) {
    RecordHead head;
    std::memcpy(head.data(), &file.view[at - sizeof(head)], sizeof(head));
    if (hash_bytes(file.view.substr(at, feature_bytes), head[0]) == head[1]) index[head[0]] = at;
    if (index.size() % 256 == 0) io::release_pages(file);
  }
  return index;
}

}  // namespace

void KeptFeatures::compute(const store::Classifier& classifier, const Request& request, at::Device device) {
  const at::NoGradGuard no_grad;
  const data::Preprocessing& input = classifier.preprocessing;
  // The token head normalises each position, and loses nothing by half precision.
  const at::ScalarType type = classifier.options.head == config::HeadKind::kTokens ? at::kHalf : at::kFloat;
  like_ = classifier.model
              ->features(at::zeros({1, input.channels, input.height, input.width}, device), nn::Mode::kPredict)[0]
              .to(at::kCPU, type);
  device_ = device;
  views_ = request.views;
  offsets_.clear();
  try {
    const io::CacheUse use;
    const io::Path path =
        io::cache_folder("features") / fmt::format("{:016x}", hash_bytes(request.data, backbone_digest(classifier)));
    use.pin(path);
    const io::CacheLock lock(path);
    fill(classifier, request, path);
    file_ = io::map_file(path);
  } catch (const SystemError& error) {
    offsets_.clear();
    throw SystemError(error.code,
                      "{}; the frozen backbone's features need room there, or in the folder that FLASHCAPS_DATA names",
                      error.what());
  }
}

void KeptFeatures::fill(const store::Classifier& classifier, const Request& request, const io::Path& path) {
  constexpr int64_t kBatchSize = 8;
  constexpr double kLargestHalf = 65'504;
  std::unordered_map<uint64_t, uint64_t> index = read_index(path, like_.nbytes());
  const uint64_t size_before = std::filesystem::exists(path) ? std::filesystem::file_size(path) : 0;
  io::OutputFile file = io::OutputFile::appending(path);
  const int64_t total = request.train.size() * views_ + request.val.size() + request.fold.size();
  Progress progress("image", 0, total, 2);
  int64_t done = 0;
  const auto add = [&](const data::Split& split, const data::Batch& batch, int64_t view) {
    const at::Tensor images =
        (view == 0 ? batch.images : request.augment(batch.images, batch.rows, Random(0)["view"][view])).contiguous();
    std::vector<uint64_t> keys;
    std::vector<int64_t> absent;
    for (const at::Tensor& image : images.unbind()) {
      if (!index.contains(keys.emplace_back(hash_bytes(bytes_in(image))))) absent.push_back(std::ssize(keys) - 1);
    }
    if (!absent.empty()) {
      if (file.size() == 0)
        progress.print(fmt::format("computing the frozen backbone's features once, for up to {} images", total - done));
      at::Tensor features =
          classifier.model
              ->features(ops::upload(images.index_select(0, at::tensor(absent)), device_), nn::Mode::kPredict)
              .cpu();
      if (like_.scalar_type() == at::kHalf) features = features.clamp(-kLargestHalf, kLargestHalf).to(at::kHalf);
      for (size_t at = 0; at < absent.size(); ++at) {
        const at::Tensor one = features[static_cast<int64_t>(at)].contiguous();
        const uint64_t key = keys[absent[at]];
        const RecordHead head{key, hash_bytes(bytes_in(one), key)};
        file.write(bytes_of(head.data(), head.size()));
        index.try_emplace(key, size_before + file.size());
        file.write(bytes_in(one));
      }
    }
    offsets_[&split].resize(split.size() * views_);
    for (size_t at = 0; at < keys.size(); ++at) offsets_[&split][batch.rows[at] * views_ + view] = index.at(keys[at]);
    progress.advance(done += std::ssize(keys));
  };
  for (const auto& [subset, views] :
       {std::pair(&request.train, views_), std::pair(&request.val, int64_t{1}), std::pair(&request.fold, int64_t{1})}) {
    data::for_each_batch(*subset, kBatchSize, classifier.preprocessing, at::kCPU, [&](const data::Batch& batch) {
      for (int64_t view = 0; view < views; ++view) add(*subset->split, batch, view);
      io::release_pages(subset->split->file);
    });
  }
  file.close();
}

at::Tensor KeptFeatures::of(const data::Split& split, std::span<const int64_t> rows, const Random* random) const {
  const at::Tensor features =
      at::empty({std::ssize(rows), like_.size(0), like_.size(1), like_.size(2)}, like_.options());
  for (int64_t at = 0; at < std::ssize(rows); ++at) {
    const int64_t view = random != nullptr ? (*random)[rows[at]].below(views_) : 0;
    std::memcpy(features[at].data_ptr(), &file_.view[offsets_.at(&split)[rows[at] * views_ + view]], like_.nbytes());
  }
  io::release_pages(file_);
  return ops::upload(features, device_).to(at::kFloat);
}

std::function<at::Tensor(const data::Split&, const data::Batch&)> KeptFeatures::lookup() const {
  if (empty()) return nullptr;
  return [this](const data::Split& split, const data::Batch& batch) {
    const auto is_kept = [&](int64_t row) {
      return offsets_.contains(&split) && offsets_.at(&split)[row * views_] != 0;
    };
    return std::ranges::all_of(batch.rows, is_kept) ? of(split, batch.rows) : at::Tensor();
  };
}

}  // namespace flashcaps::train
