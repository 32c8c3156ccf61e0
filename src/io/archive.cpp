#include "io/archive.h"

#include <archive.h>
#include <archive_entry.h>
#include <zlib.h>

#include <clocale>
#include <cstring>

#include "base/progress.h"
#include "io/cache.h"

namespace flashcaps::io {
namespace {

constexpr size_t kPieceBytes = 1 << 18;
constexpr double kBytesPerEntry = 4096;  // What even an empty file costs.

using Archive = std::unique_ptr<archive, decltype([](archive* opened) { archive_read_free(opened); })>;

Error damaged(const Path& path, archive* reader) {
  const char* cause = archive_error_string(reader);
  return Error("{} is truncated or damaged: {}", path.string(), cause != nullptr ? cause : "it cannot be unpacked");
}

// A file's contents without their compression. libarchive does not verify gzip's checksum, so zlib reads that.
class Decompressor {
 public:
  explicit Decompressor(const Path& path) : path_(path), gzip_(nullptr, gzclose), piece_(kPieceBytes, 0) {
    const Bytes file = map_file(path);
    if (file.view.starts_with("\x1f\x8b")) {
      gzip_.reset(gzopen(path.c_str(), "rb"));
      if (!gzip_) throw system_failure("read", path, errno);
      return;
    }
    other_.reset(archive_read_new());
    for (const auto support :
         {archive_read_support_filter_bzip2, archive_read_support_filter_xz, archive_read_support_filter_zstd,
          archive_read_support_format_raw, archive_read_support_format_empty}) {
      support(other_.get());
    }
    archive_entry* entry = nullptr;
    if (archive_read_open_filename(other_.get(), path.c_str(), kPieceBytes) != ARCHIVE_OK)
      throw damaged(path, other_.get());
    const int status = archive_read_next_header(other_.get(), &entry);
    if (status < ARCHIVE_OK) throw damaged(path, other_.get());
    is_empty_ = status == ARCHIVE_EOF;
  }

  bool is_compressed() const { return gzip_ || archive_filter_count(other_.get()) > 1; }
  int64_t bytes_consumed() const { return gzip_ ? gzoffset(gzip_.get()) : archive_filter_bytes(other_.get(), -1); }

  // Empty at the end, and only then is the checksum verified.
  std::string_view next() {
    if (is_empty_) return {};
    if (!gzip_) {
      const la_ssize_t count = archive_read_data(other_.get(), piece_.data(), piece_.size());
      if (count < 0) throw damaged(path_, other_.get());
      return {piece_.data(), static_cast<size_t>(count)};
    }
    const int count = gzread(gzip_.get(), piece_.data(), piece_.size());
    int status = Z_OK;
    gzerror(gzip_.get(), &status);
    if (status == Z_BUF_ERROR) throw Error("{} is truncated", path_.string());
    if (status != Z_OK) throw Error("{} is damaged: its gzip data is corrupt", path_.string());
    return {piece_.data(), static_cast<size_t>(count)};
  }

 private:
  Path path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> gzip_;
  Archive other_;
  bool is_empty_ = false;
  std::string piece_;
};

// libarchive converts names to the locale's encoding, and the C locale has none for most of them.
class Utf8Locale {
 public:
  Utf8Locale() : own_(newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr)), earlier_(uselocale(own_)) {}
  ~Utf8Locale() {
    uselocale(earlier_);
    if (own_ != nullptr) freelocale(own_);
  }
  Utf8Locale(const Utf8Locale&) = delete;
  Utf8Locale& operator=(const Utf8Locale&) = delete;

 private:
  locale_t own_;
  locale_t earlier_;
};

bool is_zip(const Path& path) { return map_file(path).view.starts_with("PK\3\4"); }

class Unpacker {
 public:
  Unpacker(const Path& path, Path folder)
      : path_(path), folder_(std::move(folder)), reader_(archive_read_new()), limit_(path), tar_limit_(path) {
    if (is_zip(path)) {
      archive_read_support_format_zip_seekable(reader_.get());
      check(archive_read_open_filename(reader_.get(), path.c_str(), kPieceBytes));
      return;
    }
    tar_ = std::make_unique<Decompressor>(path);
    archive_read_support_format_tar(reader_.get());
    check(archive_read_open(reader_.get(), this, nullptr, read_tar, nullptr));
  }

  void run() {
    make_folder(folder_);
    Progress progress("unpacking MiB", 0, static_cast<int64_t>(std::filesystem::file_size(path_) >> 20), 1);
    archive_entry* entry = nullptr;
    // A warning here is about a name's encoding.
    for (int status = 0; (status = archive_read_next_header(reader_.get(), &entry)) != ARCHIVE_EOF;) {
      if (status != ARCHIVE_WARN) check(status);
      unpack(entry);
      progress.advance((tar_ ? tar_->bytes_consumed() : archive_filter_bytes(reader_.get(), -1)) >> 20);
    }
    while (tar_ && !next_of_tar().empty()) {
    }
  }

 private:
  std::string_view next_of_tar() {
    const std::string_view piece = tar_->next();
    tar_limit_.add(static_cast<double>(piece.size()));
    return piece;
  }

  // An exception must not cross libarchive.
  static la_ssize_t read_tar(archive* /*reader*/, void* unpacker, const void** start) {
    auto& self = *static_cast<Unpacker*>(unpacker);
    try {
      const std::string_view piece = self.next_of_tar();
      *start = piece.data();
      return std::ssize(piece);
    } catch (...) {
      self.tar_failure_ = std::current_exception();
      return ARCHIVE_FATAL;
    }
  }

  void check(la_ssize_t status) const {
    if (tar_failure_) std::rethrow_exception(tar_failure_);
    if (status < ARCHIVE_OK) throw damaged(path_, reader_.get());
  }

  // A leading slash is dropped, as tar itself does.
  Path place_of(const char* name) const {
    if (name == nullptr)
      throw Error("{} has a name that is not UTF-8; unpack it with its own encoding", path_.string());
    const Path relative = Path(name).relative_path().lexically_normal();
    if (!relative.empty() && *relative.begin() == "..") {
      throw Error("{} holds {:?}, which would land outside its folder", path_.string(), name);
    }
    return folder_ / relative;
  }

  void unpack(archive_entry* entry) {
    const Path place = place_of(archive_entry_pathname(entry));
    auto declared = static_cast<double>(std::max<la_int64_t>(archive_entry_size(entry), 0));
    limit_.add(kBytesPerEntry + declared);
    if (archive_entry_filetype(entry) == AE_IFDIR) return;
    const char* same_as = archive_entry_hardlink(entry);
    if (archive_entry_filetype(entry) != AE_IFREG && same_as == nullptr) {
      return warn(
          fmt::format("{} in {} is a link or a special file; skipped", archive_entry_pathname(entry), path_.string()));
    }
    make_folder(place.parent_path());
    std::filesystem::remove(place);  // Of two entries with one name, the later counts.
    if (same_as != nullptr) return std::filesystem::create_hard_link(place_of(same_as), place);
    OutputFile file(place);
    for (la_ssize_t count = 0; (count = archive_read_data(reader_.get(), piece_.data(), piece_.size())) != 0;) {
      check(count);
      file.write({piece_.data(), static_cast<size_t>(count)});
      // The declared size may be missing, or false.
      if (const auto written = static_cast<double>(file.size()); written > declared)
        limit_.add(written - std::exchange(declared, written));
    }
    file.close();
  }

  Utf8Locale locale_;
  Path path_;
  Path folder_;
  std::unique_ptr<Decompressor> tar_;
  std::exception_ptr tar_failure_;
  Archive reader_;
  ExpansionLimit limit_;
  ExpansionLimit tar_limit_;  // Of the stream, which may be long between its entries too.
  std::string piece_ = std::string(kPieceBytes, 0);
};

}  // namespace

void read_uncompressed(const Path& path, const std::function<void(std::string_view)>& take) {
  Decompressor contents(path);
  ExpansionLimit limit(path);
  for (std::string_view piece; !(piece = contents.next()).empty();) {
    limit.add(static_cast<double>(piece.size()));
    take(piece);
  }
}

Path uncompressed(const Path& path) {
  if (!Decompressor(path).is_compressed()) return path;
  return derived_from(path, [&](const Path& copy) {
    OutputFile file(copy);
    read_uncompressed(path, [&](std::string_view piece) { file.write(piece); });
    file.close();
  });
}

bool is_archive(const Path& path) {
  constexpr size_t kTarMagicAt = 257;
  if (is_zip(path)) return true;
  Decompressor contents(path);
  const std::string_view start = contents.next();
  return start.size() > kTarMagicAt && start.substr(kTarMagicAt).starts_with("ustar");
}

Path unpacked(const Path& archive) {
  return derived_from(archive, [&](const Path& folder) { Unpacker(archive, folder).run(); });
}

}  // namespace flashcaps::io
