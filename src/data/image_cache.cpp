// A cache file holds pixels, then a StoredImage for each image in the order of their stamps, then a Trailer.
// It is replaced whole, never changed, so another process can go on using the one that it has mapped.
#include "data/image_cache.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <c10/util/ScopeExit.h>

#include <atomic>
#include <deque>
#include <mutex>
#include <span>

#include "base/hash.h"
#include "base/progress.h"
#include "io/cache.h"
#include "io/listing.h"
#include "ops/support.h"

namespace flashcaps::data {
namespace {

namespace fs = std::filesystem;

// Raise it whenever the layout of the file changes, or the pixels that a reader gives.
constexpr uint64_t kCacheVersion = 5;
constexpr size_t kAlignment = 8;

struct Trailer {
  uint64_t count;
  uint64_t checksum;  // Of the index, the version and the size of the pixels.
};

uint64_t checksum(std::span<const StoredImage> index, uint64_t pixel_bytes) {
  return hash_bytes(bytes_of(index.data(), index.size()), pixel_bytes << 8 | kCacheVersion);
}

// Empty if the file is missing, damaged or of another version.
class CacheFile {
 public:
  explicit CacheFile(const io::Path& path) : bytes_(fs::exists(path) ? io::map_file(path) : io::Bytes()) {
    if (bytes_.view.size() < sizeof(Trailer) || bytes_.view.size() % kAlignment != 0) return;
    const size_t index_end = bytes_.view.size() - sizeof(Trailer);
    const auto& trailer = *reinterpret_cast<const Trailer*>(&bytes_.view[index_end]);
    if (trailer.count > index_end / sizeof(StoredImage)) return;
    const size_t index_start = index_end - trailer.count * sizeof(StoredImage);
    const std::span index(reinterpret_cast<const StoredImage*>(&bytes_.view[index_start]), trailer.count);
    if (checksum(index, index_start) == trailer.checksum) index_ = index;
  }

  const io::Bytes& bytes() const { return bytes_; }
  std::span<const StoredImage> index() const { return index_; }

  const StoredImage* find(uint64_t stamp) const {
    const auto found = std::ranges::lower_bound(index_, stamp, {}, &StoredImage::stamp);
    return found != index_.end() && found->stamp == stamp ? &*found : nullptr;
  }

  // It reads the pixels.
  bool has_whole(uint64_t stamp) const {
    const StoredImage* image = find(stamp);
    if (image == nullptr) return false;
    const size_t size =
        size_t{image->height} * image->width * image->facts.channels * at::elementSize(scalar_type(image->facts.depth));
    return hash_bytes(bytes_.view.substr(image->offset, size)) == image->checksum;
  }

 private:
  io::Bytes bytes_;
  std::span<const StoredImage> index_;
};

// The images that the cache holds for any data, by their files' contents. Those that have only been moved or
// renamed need not be decoded again.
class KnownFiles {
 public:
  KnownFiles() = default;
  // Of the cache's files whose names end so.
  explicit KnownFiles(const std::string& geometry) {
    for (const io::Path& path : fs::directory_iterator(io::cache_folder("images"))) {
      if (!path.native().ends_with(geometry)) continue;
      try {
        for (const StoredImage& image : caches_.emplace_back(path).index()) {
          if (image.file_digest != 0) images_.try_emplace(image.file_digest, &caches_.back(), &image);
        }
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): another command has just removed it.
      }
    }
  }

  std::optional<std::pair<Picture, Fingerprint>> find(uint64_t file_digest) const {
    const auto found = images_.find(file_digest);
    if (found == images_.end()) return std::nullopt;
    const auto [cache, image] = found->second;
    if (!cache->has_whole(image->stamp)) return std::nullopt;
    return std::pair(stored_picture(cache->bytes(), *image), image->fingerprint);
  }

 private:
  std::deque<CacheFile> caches_;
  std::unordered_map<uint64_t, std::pair<const CacheFile*, const StoredImage*>> images_;
};

// What an array's file holds depends on the axes that it is read by.
uint64_t digest_of_file(const ImageSource& source, int64_t index) {
  return source.file && !source.holds_windows && io::extension_of(source.file(index)) != ".npy"
             ? hash_bytes(io::map_file(source.file(index)).view)
             : 0;
}

std::string name_of(const Geometry& geometry) {
  return fmt::format("-{}x{}-{}", geometry.size.height, geometry.size.width, geometry.resize);
}

// The user's own file will not do, since it may be saved anew during a run. Nor will an array whose images are
// scattered through it.
bool can_be_read_in_place(const ImageSource& source) {
  if (!source.array) return false;
  const io::Path file = io::mapped_path(source.array->data);
  return (io::is_in_cache(file, "unpacked") || io::is_in_cache(file, "arrays")) &&
         source.array->strides[0] == std::ranges::max(source.array->strides);
}

class CacheWriter {
 public:
  explicit CacheWriter(const io::Path& path) : file_(path) {}

  // Fills in where the pixels are. Without any, the image stays in its array.
  void add(StoredImage image, const at::Tensor& given) {
    const at::Tensor pixels = given.contiguous();
    const std::string_view bytes(static_cast<const char*>(pixels.const_data_ptr()), pixels.nbytes());
    image.offset = file_.size();
    image.checksum = hash_bytes(bytes);
    image.height = pixels.size(0);
    image.width = pixels.size(1);
    index_.push_back(image);
    file_.write(bytes);
    file_.write(std::string(-file_.size() % kAlignment, '\0'));
  }

  bool suits_any_geometry() const {
    return std::ranges::all_of(index_, [](const StoredImage& image) { return image.facts.keeps_its_size(); });
  }

  void commit() {
    std::ranges::sort(index_, {}, &StoredImage::stamp);
    const Trailer trailer{index_.size(), checksum(index_, file_.size())};
    file_.write(bytes_of(index_.data(), index_.size()));
    file_.write(bytes_of(&trailer, 1));
    file_.commit();
  }

 private:
  io::AtomicFile file_;
  std::vector<StoredImage> index_;
};

// Calls keep(entry, picture, fingerprint, file's digest), one call at a time, for each of `entries` that can be read.
// Returns the failures.
std::map<size_t, std::string> decode(
    const Catalog& catalog, const std::vector<size_t>& entries, const Geometry& geometry, bool strict,
    const std::function<void(size_t, const Picture&, const Fingerprint&, uint64_t)>& keep) {
  const KnownFiles known = entries.empty() ? KnownFiles() : KnownFiles(name_of(geometry));
  std::map<size_t, std::string> failures;
  Progress progress("reading image", 0, std::ssize(entries), 1);
  std::mutex mutex;
  int64_t done = 0;
  const auto is_fatal = [&](size_t entry) {
    return strict || !catalog.sources[catalog.entries[entry].source].may_skip;
  };
  // Files differ in size, so each thread takes the next one rather than a share.
  std::atomic<size_t> next = 0;
  ops::parallel_for(at::get_num_threads(), [&](int64_t /*begin*/, int64_t /*end*/) {
    // A thread that throws, as when it is interrupted, stops the others.
    const auto stop_others = c10::make_scope_exit([&] { next = entries.size(); });
    for (size_t at = next++; at < entries.size(); at = next++) {
      const Catalog::Entry& entry = catalog.entries[entries[at]];
      Picture picture;
      uint64_t file_digest = 0;
      std::optional<std::pair<Picture, Fingerprint>> stored;
      try {
        file_digest = digest_of_file(catalog.sources[entry.source], entry.index);
        stored = known.find(file_digest);
        picture = stored ? stored->first : catalog.sources[entry.source].picture(entry.index, geometry);
      } catch (const Error& error) {
        const std::scoped_lock lock(mutex);
        failures[entries[at]] = error.what();
        if (is_fatal(entries[at])) next = entries.size();
        continue;
      }
      const Fingerprint fingerprint = stored ? stored->second : fingerprint_of(picture);
      // Enlarging is left until an image is used.
      const bool is_larger =
          picture.pixels.size(0) * picture.pixels.size(1) > geometry.size.height * geometry.size.width;
      if (is_larger && !picture.facts.keeps_its_size()) picture.pixels = geometry.fit(picture.pixels);
      const std::scoped_lock lock(mutex);
      keep(entries[at], picture, fingerprint, file_digest);
      progress.advance(++done);
    }
  });
  for (const auto& [entry, failure] : failures) {
    if (is_fatal(entry)) throw Error("{}", failure);
  }
  return failures;
}

}  // namespace

CachedImages cache_images(const Catalog& catalog, const io::Path& data, const Geometry& geometry, bool strict) {
  // Small images are stored as they are, so one file serves every geometry.
  const io::Path for_any = io::cache_folder("images") / io::cache_name(data);
  const io::Path for_this = for_any.string() + name_of(geometry);
  const auto open_cache = [&] { return CacheFile(fs::exists(for_this) ? for_this : for_any); };
  const io::CacheUse use;
  use.pin(for_any);
  const io::CacheLock lock(for_any);
  CacheFile cache = open_cache();

  std::vector<uint64_t> stamps;
  std::vector<size_t> missing;
  for (const Catalog::Entry& entry : catalog.entries) {
    stamps.push_back(catalog.sources[entry.source].stamp(entry.index));
    if (!cache.has_whole(stamps.back())) missing.push_back(stamps.size() - 1);
  }
  io::release_pages(cache.bytes());
  std::vector<bool> in_place;
  std::ranges::transform(catalog.sources, std::back_inserter(in_place), can_be_read_in_place);
  // Failures are not stored, since they may pass, and they alone are no reason for a new file.
  std::optional<CacheWriter> writer;
  CachedImages images{.failures = decode(catalog, missing, geometry, strict,
                                         [&](size_t entry, const Picture& picture, const Fingerprint& fingerprint,
                                             uint64_t file_digest) {
                                           if (!writer) writer.emplace(for_this);
                                           const bool stays = in_place[catalog.entries[entry].source] &&
                                                              picture.pixels.size(0) == picture.facts.height &&
                                                              picture.pixels.size(1) == picture.facts.width;
                                           writer->add({.stamp = stamps[entry],
                                                        .file_digest = file_digest,
                                                        .facts = picture.facts,
                                                        .fingerprint = fingerprint},
                                                       stays ? picture.pixels.slice(0, 0, 0) : picture.pixels);
                                         })};
  if (writer) {
    for (const uint64_t stamp : stamps) {
      if (cache.has_whole(stamp))
        writer->add(*cache.find(stamp), stored_picture(cache.bytes(), *cache.find(stamp)).pixels);
    }
    writer->commit();
    if (writer->suits_any_geometry()) fs::rename(for_this, for_any);
    cache = open_cache();
  }
  images.file = cache.bytes();
  for (const uint64_t stamp : stamps) images.of_entry.push_back(cache.find(stamp));
  return images;
}

Picture stored_picture(const io::Bytes& file, const StoredImage& image) {
  return {at::from_blob(const_cast<char*>(&file.view[image.offset]), {image.height, image.width, image.facts.channels},
                        scalar_type(image.facts.depth)),
          image.facts};
}

}  // namespace flashcaps::data
