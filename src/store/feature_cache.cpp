// A file holds a checksum, the image's texture, and its features.
#include "store/feature_cache.h"

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/random.h"
#include "ops/support.h"

namespace flashcaps::store {
namespace {

constexpr int kFeatureLayoutVersion = 3;

std::string_view bytes_in(const at::Tensor& contiguous) {
  return {static_cast<const char*>(contiguous.const_data_ptr()), contiguous.nbytes()};
}

uint64_t checksum_of(uint64_t key, const FeatureCache::Record& record) {
  return hash_bytes(bytes_in(record.features), hash_bytes(bytes_in(record.texture), key));
}

}  // namespace

FeatureCache::FeatureCache(const Classifier& classifier, at::Device device, bool takes_half)
    : classifier_(&classifier), device_(device), local_(classifier.model->backbone->shape) {
  const int64_t global_channels = classifier.model->backbone->global_channels;
  local_.channels -= global_channels;
  like_ = at::empty({local_.count() + global_channels}, takes_half ? at::kHalf : at::kFloat);
}

void FeatureCache::open(const std::string& arithmetic) {
  const uint64_t digest =
      hash_bytes(to_text({kFeatureLayoutVersion, classifier_->settings(), classifier_->preprocessing, device_.type(),
                          like_.element_size(), arithmetic}),
                 classifier_->model->digest_of_features());
  const io::Path folder = io::cache_folder("features") / fmt::format("{:016x}", digest);
  use_ = std::make_shared<const io::CacheUse>();
  use_->pin(folder);
  io::make_folder(folder);
  folder_ = folder;
}

FeatureCache FeatureCache::to_train(const Classifier& classifier, at::Device device, const std::string& arithmetic) {
  FeatureCache cache(classifier, device,
                     classifier.model->head->takes_half || classifier.model->head->learns_from_half);
  cache.open(arithmetic);
  return cache;
}

FeatureCache FeatureCache::to_predict(const Classifier& classifier, at::Device device, int64_t images,
                                      Purpose purpose) {
  constexpr int64_t kLeastImages = 16;  // Fewer take less time than a look at the whole cache does.
  constexpr size_t kMostBytes = 640 << 10;
  const bool is_exact =
      purpose == Purpose::kEmbedding && classifier.options.backbone_precision == config::BackbonePrecision::kFp32;
  FeatureCache cache(classifier, device,
                     classifier.model->head->takes_half && classifier.has_one_backbone() && !is_exact);
  // The other backbones are about as fast as a disk.
  const bool is_slow = device.is_cpu() && classifier.has_pretrained_backbone && !classifier.model->backbone->is_light;
  if (!is_slow || images < kLeastImages || cache.like_.nbytes() > kMostBytes || classifier.reading.tile > 0 ||
      !classifier.has_one_backbone())
    return cache;
  try {
    cache.open("");
    const double room =
        std::min(cache.use_->limit() / 2, static_cast<double>(std::filesystem::space(cache.folder_).available) / 4);
    cache.spare_files_ = std::make_shared<std::atomic<int64_t>>(room / static_cast<double>(cache.like_.nbytes()));
  } catch (const UsageError&) {
    throw;
  } catch (const Error&) {
    cache.folder_.clear();
  }
  return cache;
}

uint64_t FeatureCache::key_of(const data::ImageFacts& image) {
  return image.depth == data::Depth::k8Bit ? image.source_digest
                                           : Random(image.source_digest)[static_cast<int64_t>(image.depth)].bits();
}

FeatureCache::Record FeatureCache::read(uint64_t key, bool checks) const {
  const int file = has_files() ? ::open(file_of(key).c_str(), O_RDONLY | O_CLOEXEC) : -1;
  if (file < 0) return {};
  const auto closing = c10::make_scope_exit([&] { close(file); });
  uint64_t checksum = 0;
  Record record{at::empty_like(like_), at::empty({2}, at::kFloat)};
  const std::array<iovec, 3> parts{{{&checksum, sizeof(checksum)},
                                    {record.texture.data_ptr(), record.texture.nbytes()},
                                    {record.features.data_ptr(), record.features.nbytes()}}};
  const auto size = static_cast<ssize_t>(sizeof(checksum) + record.texture.nbytes() + record.features.nbytes());
  if (readv(file, parts.data(), parts.size()) != size || (checks && checksum != checksum_of(key, record))) return {};
  if (checks) futimens(file, nullptr);  // The cache drops what has gone unused for longest.
  return record;
}

void FeatureCache::write(uint64_t key, const Record& record) const {
  if (!has_files() || (spare_files_ && --*spare_files_ < 0)) return;
  try {
    const uint64_t checksum = checksum_of(key, record);
    io::AtomicFile file(file_of(key));
    for (const std::string_view part : {bytes_of(&checksum, 1), bytes_in(record.texture), bytes_in(record.features)})
      file.write(part);
    file.close();  // Without waiting for the disk, since the checksum tells what a crash has spoilt.
    file.commit();
  } catch (const SystemError&) {
    if (!spare_files_) throw;
    *spare_files_ = 0;
  }
}

FeatureCache::Record FeatureCache::pack(const at::Tensor& features, const at::Tensor& images) const {
  constexpr double kLargestHalf = 65'504;
  at::Tensor packed = at::cat({features.slice(1, 0, local_.channels).permute({0, 2, 3, 1}).flatten(1),
                               features.select(3, 0).select(2, 0).slice(1, local_.channels)},
                              1);
  if (like_.scalar_type() == at::kHalf) packed = packed.clamp_(-kLargestHalf, kLargestHalf);
  return {packed.to(like_.scalar_type()).contiguous().cpu(), tasks::texture_of(images).contiguous().cpu()};
}

at::Tensor FeatureCache::local_map(const at::Tensor& packed) const {
  return packed.slice(1, 0, local_.count())
      .unflatten(1, {local_.size.height, local_.size.width, -1})
      .permute({0, 3, 1, 2});
}

at::Tensor FeatureCache::unpack(const at::Tensor& packed) const {
  const at::Tensor features =
      at::empty({packed.size(0), classifier_->model->backbone->shape.channels, local_.size.height, local_.size.width},
                packed.options().dtype(at::kFloat), at::MemoryFormat::ChannelsLast);
  features.slice(1, 0, local_.channels).copy_(local_map(packed));
  features.slice(1, local_.channels).copy_(packed.slice(1, local_.count()).to(at::kFloat).unsqueeze(2).unsqueeze(2));
  return features;
}

FeatureCache::Record FeatureCache::complete(std::vector<Record> records, std::span<const uint64_t> keys,
                                            const at::Tensor& images) const {
  Record computed;
  if (images.defined()) {
    const at::Tensor on_device = images.to(device_);
    const at::Tensor features = classifier_->features(on_device, nn::Mode::kPredict);
    if (!has_files() && like_.scalar_type() == at::kFloat) return {features, tasks::texture_of(on_device)};
    computed = pack(features, on_device);
  }
  std::vector<int64_t> missing;
  std::vector<at::Tensor> features, textures;
  for (int64_t row = 0; Record& record : records) {
    if (!record.features.defined()) {
      record = {computed.features[std::ssize(missing)], computed.texture[std::ssize(missing)]};
      missing.push_back(row);
    }
    features.push_back(record.features);
    textures.push_back(record.texture);
    ++row;
  }
  ops::parallel_for(has_files() ? std::ssize(missing) : 0, [&](int64_t begin, int64_t end) {
    for (const int64_t row : std::span(missing).subspan(begin, end - begin)) write(keys[row], records[row]);
  });
  return {unpack(at::stack(features).to(device_)), at::stack(textures).to(device_)};
}

at::Tensor FeatureCache::operator()(const data::Split& split, const data::Batch& batch) const {
  std::vector<uint64_t> keys(batch.rows.size());
  std::vector<Record> records(keys.size());
  ops::parallel_for(has_files() ? std::ssize(keys) : 0, [&](int64_t begin, int64_t end) {
    for (int64_t at = begin; at < end; ++at)
      records[at] = read(keys[at] = key_of(split.samples[batch.rows[at]].facts()));
  });
  std::vector<int64_t> missing;
  for (int64_t at = 0; at < std::ssize(records); ++at) {
    if (!records[at].features.defined()) missing.push_back(at);
  }
  const at::Tensor images = missing.size() == keys.size() ? batch.images
                            : missing.empty()             ? at::Tensor()
                                                          : batch.images.index_select(0, at::tensor(missing));
  return complete(std::move(records), keys, images).features;
}

}  // namespace flashcaps::store
