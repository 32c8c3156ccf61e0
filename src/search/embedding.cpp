#include "search/embedding.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include "base/hash.h"
#include "base/progress.h"
#include "data/batches.h"
#include "io/cache.h"
#include "io/npy.h"
#include "io/output.h"
#include "io/tensor.h"
#include "store/feature_cache.h"

namespace flashcaps::search {
namespace {

constexpr io::ElementType kFloat32{'f', 4};

// JSON's readers would round a number this large.
std::string as_text(uint64_t digest) { return fmt::format("{:016x}", digest); }

// `tensor` must be contiguous fp32 on the CPU.
std::string_view values_of(const at::Tensor& tensor) {
  return bytes_of(tensor.const_data_ptr<float>(), tensor.numel());
}

Embedding read_embedding(const io::Path& path, const Json& description) {
  if (description.at("flashcaps") != "embedding")
    throw Error("{} does not describe a flashcaps embedding", description_of(path).string());
  io::require_format_version(description_of(path), description.at("format_version"), kEmbeddingFormat);
  Embedding embedding{.features = description.at("features"),
                      .paths = description.at("paths"),
                      .model_digest = description.at("model_digest"),
                      .images_digest = description.at("images_digest"),
                      .origin = description.at("origin")};
  if (!description.at("labels").is_null()) description.at("labels").get_to(embedding.labels);
  const io::Array array = io::parse_npy(io::map_file(path), path);
  const bool fits = array.type == kFloat32 && array.rank() == 2 && array.shape[0] == std::ssize(embedding.paths) &&
                    (embedding.labels.empty() || embedding.labels.size() == embedding.paths.size());
  if (fits) embedding.vectors = io::to_tensor(array);
  if (!fits || description.at("vectors_digest") != as_text(hash_bytes(values_of(embedding.vectors))))
    throw Error("{} is not the array that {} describes; embed again", path.string(), description_of(path).string());
  return embedding;
}

bool is_description(const io::Path& path) {
  const Json description = Json::parse(io::map_text(path).view, nullptr, false);
  return description.is_object() && description.value("flashcaps", Json()) == "embedding";
}

// Not if the user has since saved another array under its name.
bool is_described_array(const io::Path& path) {
  const std::string digest = as_text(hash_bytes(io::parse_npy(io::map_file(path), path).data.view));
  return io::map_file(description_of(path)).view.find(digest) != std::string_view::npos;
}

// In the cache, since a lock beside the output would be one more file in the user's folder.
io::Path lock_of(const io::Path& output) {
  // Only the folder is resolved. Whoever holds the lock may be removing the file, or replacing a link of that name.
  const io::Path folder = std::filesystem::weakly_canonical(std::filesystem::absolute(io::folder_of(output)));
  return io::cache_folder("outputs") / as_text(hash_bytes((folder / output.filename()).native()));
}

}  // namespace

Embedder::Embedder(const store::Classifier& classifier, const std::optional<std::string>& features, int64_t batch_size,
                   at::Device device)
    : classifier_(classifier),
      features_(features.value_or(classifier.task->kind.is_judged_by_probes ? "global" : "capsules")),
      batch_size_(classifier.batch_size_within(batch_size)),
      device_(device) {
  if (features && classifier.task->kind.is_measured) classifier.task->require(tasks::Need::kClasses, "--features");
  if (features_ != "capsules" && features_ != "global")
    throw unknown_name("features", features_, {"capsules", "global"});
  if (features_ == "global" && !classifier.model->head->has_global_code)
    throw UsageError("{} has no global code; take its capsules, or train an infomax-capsnet", classifier.preset->name);
}

at::Tensor Embedder::operator()(const at::Tensor& features) const {
  const at::NoGradGuard no_grad;
  return vectors_of(classifier_.model->from_features(features, nn::Mode::kPredict));
}

at::Tensor Embedder::vectors_of(const models::Output& output) const {
  return (features_ == "global" ? output.code : output.capsules.flatten(1)).cpu().contiguous();
}

Embedding Embedder::operator()(const data::Dataset& dataset, const std::vector<data::Subset>& subsets) const {
  Embedding embedding{
      .features = features_, .model_digest = model_digest(classifier_), .images_digest = images_digest(subsets)};
  data::RangeWatch range(classifier_.preprocessing);
  for (const data::Subset& subset : subsets) {
    classifier_.preprocessing.require_channels(dataset, subset);
    for (const int64_t row : subset.rows) {
      const data::Sample& sample = subset.split->samples[row];
      range.add(sample.facts());
      embedding.paths.push_back(dataset.name_of(sample));
      if (sample.label >= 0) embedding.labels.push_back(dataset.label_text(sample));
    }
  }
  range.report();

  const int64_t count = std::ssize(embedding.paths);
  const at::NoGradGuard no_grad;
  const auto cache =
      store::FeatureCache::to_predict(classifier_, device_, count, store::FeatureCache::Purpose::kEmbedding);
  Progress progress("image", 0, count, 1);
  int64_t done = 0;
  for (const data::Subset& subset : subsets) {
    data::for_each_batch(subset, batch_size_, classifier_.preprocessing, device_, [&](const data::Batch& batch) {
      const at::Tensor vectors = (*this)(cache(*subset.split, batch));
      if (done == 0) embedding.vectors = at::empty({count, vectors.size(1)});
      embedding.vectors.narrow(0, done, vectors.size(0)).copy_(vectors);
      progress.advance(done += vectors.size(0));
    });
  }
  return embedding;
}

std::string model_digest(const store::Classifier& classifier) {
  // Settings stay out, since later releases add to them. Runs that differ in one also differ in their weights.
  uint64_t digest = 0;
  for (const auto& [name, tensor] : classifier.model->parameters.tensors())
    digest = hash_bytes(values_of(tensor.cpu().contiguous()), digest);
  return as_text(digest);
}

std::string images_digest(const std::vector<data::Subset>& subsets) {
  uint64_t digest = 0;
  for (const data::Subset& subset : subsets) {
    for (const int64_t row : subset.rows)
      digest = hash_bytes(bytes_of(&subset.split->samples[row].facts().digest, 1), digest);
  }
  return as_text(digest);
}

io::Path description_of(const io::Path& vectors) { return io::Path(vectors).concat(".json"); }

bool is_saved_embedding(const io::Path& path) {
  return path.extension() == ".npy" && std::filesystem::exists(description_of(path));
}

EmbeddingOutput::EmbeddingOutput(io::Path path) : path_(std::move(path)) {
  const io::CacheLock lock(lock_of(path_));
  check();
}

void EmbeddingOutput::check() const {
  io::require_replaceable(description_of(path_), {"the description of an embedding", is_description});
  io::require_replaceable(path_, {"an embedding", is_described_array});
}

void EmbeddingOutput::write(const Embedding& embedding) const {
  const std::string_view values = values_of(embedding.vectors);
  io::make_folder(io::folder_of(path_));
  io::AtomicFile description(description_of(path_));
  description.write(to_text({{"flashcaps", "embedding"},
                             {"format_version", kEmbeddingFormat},
                             {"features", embedding.features},
                             {"model_digest", embedding.model_digest},
                             {"images_digest", embedding.images_digest},
                             {"vectors_digest", as_text(hash_bytes(values))},
                             {"origin", embedding.origin},
                             {"paths", embedding.paths},
                             {"labels", embedding.labels.empty() ? Json() : Json(embedding.labels)}},
                            2) +
                    "\n");
  io::AtomicFile vectors(path_);
  vectors.write(io::npy_header(kFloat32, embedding.vectors.sizes().vec(), false));
  vectors.write(values);
  // A full disk shows here, while the earlier pair is still whole.
  for (io::AtomicFile* file : {&description, &vectors}) file->close(true);

  const io::CacheLock lock(lock_of(path_));
  check();
  // In this order, a crash leaves at worst a description alone, which the next embedding may replace.
  std::filesystem::remove(path_);
  description.commit();
  vectors.commit();
}

Embedding load_embedding(const io::Path& path) {
  try {
    return read_embedding(path, Json::parse(io::map_text(description_of(path)).view));
  } catch (const Json::exception&) {
    throw Error("{} is damaged; embed again", description_of(path).string());
  }
}

}  // namespace flashcaps::search
