#include "io/idx.h"

#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <span>

#include "base/errors.h"
#include "base/machine.h"

namespace flashcaps::io {
namespace {

enum IdxType : uint8_t {
  kUnsignedByte = 0x08,
  kByte = 0x09,
  kShort = 0x0B,
  kInt = 0x0C,
  kFloat = 0x0D,
  kDouble = 0x0E
};

int64_t big_endian(std::span<const uint8_t> bytes, bool is_signed) {
  int64_t value = is_signed && bytes[0] >= 128 ? -1 : 0;
  for (const uint8_t byte : bytes) value = value * 256 + byte;
  return value;
}

class IdxReader {
 public:
  explicit IdxReader(const Path& path) : name_(path.string()), file_(nullptr, gzclose) {
    require_file(path);
    file_.reset(gzopen(path.c_str(), "rb"));  // zlib passes a file that is not gzipped straight through.
    if (!file_) throw Error("cannot read {}: {}", name_, std::strerror(errno));
    const std::vector<uint8_t> magic = read(4);
    if (magic[0] != 0 || magic[1] != 0 || magic[2] < kUnsignedByte || magic[2] > kDouble || magic[3] == 0) {
      throw Error("{} is not an IDX file", name_);
    }
    type = magic[2];
    for (int axis = 0; axis < magic[3]; ++axis) shape.push_back(big_endian(read(4), false));
  }

  std::vector<uint8_t> read_values(int64_t value_bytes) {
    auto bytes = static_cast<double>(value_bytes);
    for (const int64_t size : shape) bytes *= static_cast<double>(size);
    if (!(bytes <= memory_limit())) {
      throw Error("{} is damaged or too large: its header promises {}, and memory holds {}", name_, format_bytes(bytes),
                  format_bytes(memory_limit()));
    }
    std::vector<uint8_t> values = read(static_cast<size_t>(bytes));
    // Reading past the end also makes zlib verify its checksum.
    if (uint8_t extra = 0; read_some(&extra, 1) != 0) throw Error("{} holds more data than its header says", name_);
    return values;
  }

  uint8_t type = 0;
  std::vector<int64_t> shape;

 private:
  size_t read_some(uint8_t* to, size_t count) {
    const int got = gzread(file_.get(), to, count);
    int status = Z_OK;
    gzerror(file_.get(), &status);
    if (status == Z_BUF_ERROR) throw Error("{} is truncated", name_);
    if (status != Z_OK) throw Error("{} is damaged: its gzip data is corrupt", name_);
    return got;
  }

  // Grows as data arrives, so that a wrong header costs no memory.
  std::vector<uint8_t> read(size_t count) {
    std::vector<uint8_t> bytes;
    while (bytes.size() < count) {
      const size_t piece = std::min<size_t>(count - bytes.size(), 64 << 20);
      bytes.resize(bytes.size() + piece);
      if (read_some(&bytes[bytes.size() - piece], piece) != piece) throw Error("{} is truncated", name_);
    }
    return bytes;
  }

  std::string name_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

}  // namespace

IdxArray<uint8_t> read_idx_bytes(const Path& path) {
  IdxReader reader(path);
  if (reader.type != kUnsignedByte) {
    throw Error("{} has IDX type {:#04x}; images must be unsigned bytes (0x08)", path.string(), reader.type);
  }
  return {reader.shape, reader.read_values(1)};
}

IdxArray<int64_t> read_idx_integers(const Path& path) {
  IdxReader reader(path);
  if (reader.type >= kFloat) throw Error("{} holds floating-point values; labels must be integers", path.string());
  const size_t width = reader.type == kInt ? 4 : reader.type == kShort ? 2 : 1;
  const std::vector<uint8_t> bytes = reader.read_values(static_cast<int64_t>(width));
  IdxArray<int64_t> array{reader.shape, {}};
  for (size_t at = 0; at < bytes.size(); at += width) {
    array.values.push_back(big_endian({&bytes[at], width}, reader.type != kUnsignedByte));
  }
  return array;
}

}  // namespace flashcaps::io
