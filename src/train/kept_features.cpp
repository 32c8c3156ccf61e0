// The file is a list of records: the hash of an image and its view, the hash of its features, and the features.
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

constexpr int kLayoutVersion = 2;

using RecordHead = std::array<uint64_t, 2>;

std::string_view bytes_in(const at::Tensor& contiguous) {
  return {static_cast<const char*>(contiguous.const_data_ptr()), contiguous.nbytes()};
}

// Of all that decides the features of an image.
uint64_t backbone_digest(const store::Classifier& classifier) {
  uint64_t digest = hash_bytes(to_text({kLayoutVersion, classifier.settings(), classifier.preprocessing}));
  for (const auto& [name, tensor] : classifier.model->parameters.tensors()) {
    if (classifier.model->is_of_features(name)) digest = hash_bytes(bytes_in(tensor.cpu().contiguous()), digest);
  }
  return digest;
}

// Of all else that decides them. The checksum is of the pixels as the cache has shrunk them.
uint64_t key_of(const data::Sample& sample, const data::Augmentation& augment, int64_t view) {
  const Random image = Random(
      sample.facts().digest)[static_cast<int64_t>(sample.image->checksum)][static_cast<int64_t>(sample.facts().depth)];
  return (view == 0 ? image : image[view][augment.shift][int64_t{augment.flip}][augment.erase]).bits();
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
  shape_ = classifier.model->backbone->shape;
  local_channels_ = shape_.channels - classifier.model->backbone->global_channels;
  // These heads standardise what they see, and lose nothing by half precision.
  const bool takes_half = classifier.options.head == "tokens" || classifier.options.head == "depths";
  like_ = at::empty({local_values() + shape_.channels - local_channels_}, takes_half ? at::kHalf : at::kFloat);
  device_ = device;
  views_ = request.views;
  offsets_.clear();
  const models::FeatureFunction in_bf16 = request.may_use_bf16 ? classifier.model->features_in_bf16() : nullptr;
  try {
    const io::CacheUse use;
    const io::Path path =
        io::cache_folder("features") /
        fmt::format("{:016x}", hash_bytes(request.data + (in_bf16 ? " in bf16" : ""), backbone_digest(classifier)));
    use.pin(path);
    const io::CacheLock lock(path);
    fill(classifier, request, in_bf16, path);
    file_ = io::map_file(path);
  } catch (const SystemError& error) {
    offsets_.clear();
    throw SystemError(error.code,
                      "{}; the frozen backbone's features need room there, or in the folder that FLASHCAPS_DATA names",
                      error.what());
  }
}

void KeptFeatures::fill(const store::Classifier& classifier, const Request& request,
                        const models::FeatureFunction& in_bf16, const io::Path& path) {
  const int64_t batch_size = device_.is_cpu() ? 8 : 32;
  constexpr double kLargestHalf = 65'504;
  std::unordered_map<uint64_t, uint64_t> index = read_index(path, like_.nbytes());
  const uint64_t size_before = std::filesystem::exists(path) ? std::filesystem::file_size(path) : 0;
  io::OutputFile file = io::OutputFile::appending(path);
  struct Missing {
    data::Subset images;
    int64_t view;
  };
  const std::array wanted{std::pair(&request.train, views_), std::pair(&request.val, int64_t{1}),
                          std::pair(&request.fold, int64_t{1})};
  std::vector<Missing> missing;
  uint64_t end = size_before;
  for (const auto& [subset, views] : wanted) {
    if (subset->size() > 0) offsets_[subset->split].resize(subset->split->size() * views_);
    for (int64_t view = 0; view < views; ++view) {
      Missing& part = missing.emplace_back(Missing{{subset->split}, view});
      for (const int64_t row : subset->rows) {
        const auto [found, is_new] =
            index.try_emplace(key_of(subset->split->samples[row], request.augment, view), end + sizeof(RecordHead));
        offsets_[subset->split][row * views_ + view] = found->second;
        if (!is_new) continue;
        part.images.rows.push_back(row);
        end += sizeof(RecordHead) + like_.nbytes();
      }
    }
  }

  const auto total = static_cast<int64_t>((end - size_before) / (sizeof(RecordHead) + like_.nbytes()));
  Progress progress("image", 0, total, 2);
  if (total > 0) progress.print(fmt::format("computing the frozen backbone's features once, for {} images", total));
  int64_t done = 0;
  for (const Missing& part : missing) {
    data::for_each_batch(part.images, batch_size, classifier.preprocessing, device_, [&](const data::Batch& batch) {
      // A view depends on the image's contents, and not on its row, which changes as the data grows.
      std::vector<int64_t> keys(batch.rows.size());
      std::ranges::transform(batch.rows, keys.begin(), [&](int64_t row) {
        return key_of(part.images.split->samples[row], request.augment, part.view);
      });
      const at::Tensor images = part.view == 0 ? batch.images : request.augment(batch.images, keys, Random(0));
      at::Tensor features = in_bf16 ? in_bf16(images) : classifier.model->features(images, nn::Mode::kPredict);
      features = at::cat({features.slice(1, 0, local_channels_).permute({0, 2, 3, 1}).flatten(1),
                          features.select(3, 0).select(2, 0).slice(1, local_channels_)},
                         1);
      if (like_.scalar_type() == at::kHalf) features = features.clamp(-kLargestHalf, kLargestHalf).to(at::kHalf);
      features = features.contiguous().cpu();
      for (int64_t at = 0; const uint64_t key : keys) {
        const std::string_view values = bytes_in(features[at++]);
        const RecordHead head{key, hash_bytes(values, key)};
        file.write(bytes_of(head.data(), head.size()));
        file.write(values);
      }
      progress.advance(done += std::ssize(keys));
      io::release_pages(part.images.split->file);
    });
  }
  file.close();
}

at::Tensor KeptFeatures::gather(const data::Split& split, std::span<const int64_t> rows, int64_t values,
                                const std::function<int64_t(int64_t)>& view_of) const {
  const at::Tensor stored = like_.new_empty({std::ssize(rows), values});
  const int64_t bytes = values * like_.element_size();
  ops::parallel_for(stored.size(0), [&](int64_t begin, int64_t end) {
    for (int64_t at = begin; at < end; ++at) {
      std::memcpy(static_cast<char*>(stored.data_ptr()) + at * bytes,
                  &file_.view[offsets_.at(&split)[rows[at] * views_ + view_of(rows[at])]], bytes);
    }
  });
  // Giving pages back costs as much as copying them, which only a large file is worth.
  constexpr size_t kMostResidentBytes = 512 << 20;
  if (file_.view.size() > kMostResidentBytes) io::release_pages(file_);
  return ops::upload(stored, device_);
}

at::Tensor KeptFeatures::as_map(const at::Tensor& values) const {
  return values.unflatten(1, {shape_.size.height, shape_.size.width, -1}).permute({0, 3, 1, 2});
}

at::Tensor KeptFeatures::with_global_channels(const at::Tensor& stored) const {
  const at::Tensor features = at::empty({stored.size(0), shape_.channels, shape_.size.height, shape_.size.width},
                                        stored.options().dtype(at::kFloat), at::MemoryFormat::ChannelsLast);
  features.slice(1, 0, local_channels_).copy_(as_map(stored.slice(1, 0, local_values())));
  features.slice(1, local_channels_).copy_(stored.slice(1, local_values()).to(at::kFloat).unsqueeze(2).unsqueeze(2));
  return features;
}

at::Tensor KeptFeatures::of(const data::Split& split, std::span<const int64_t> rows, const Random* random) const {
  return with_global_channels(gather(
      split, rows, like_.size(0), [&](int64_t row) { return random != nullptr ? (*random)[row].below(views_) : 0; }));
}

at::Tensor KeptFeatures::in_view(const data::Split& split, std::span<const int64_t> rows, int64_t view) const {
  return with_global_channels(gather(split, rows, like_.size(0), [&](int64_t /*row*/) { return view; }));
}

at::Tensor KeptFeatures::local_of(const data::Split& split, std::span<const int64_t> rows, const Random& random) const {
  return as_map(gather(split, rows, local_values(), [&](int64_t row) { return random[row].below(views_); }));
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
