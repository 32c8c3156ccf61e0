#include <hdf5.h>

#include <array>
#include <mutex>

#include "io/array_formats.h"
#include "io/cache.h"
#include "io/npy.h"

namespace flashcaps::io {
namespace {

// Closes any object of the library's. A failed call gives an id below zero, on which later calls fail too.
class Handle {
 public:
  explicit Handle(hid_t id) : id_(id) {}
  ~Handle() { H5Idec_ref(id_); }
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  operator hid_t() const { return id_; }

 private:
  hid_t id_;
};

// h5py stores booleans as an enumeration. `type` is a native one.
ElementType hdf5_element_type(hid_t type) {
  const std::map<H5T_class_t, char> kinds{{H5T_INTEGER, H5Tget_sign(type) == H5T_SGN_NONE ? 'u' : 'i'},
                                          {H5T_ENUM, 'i'},
                                          {H5T_FLOAT, 'f'},
                                          {H5T_STRING, 'S'}};
  const auto kind = kinds.find(H5Tget_class(type));
  return kind == kinds.end() ? ElementType() : parse_element_type(fmt::format("{}{}", kind->second, H5Tget_size(type)));
}

class Converter {
 public:
  Converter(const Path& path, Path folder)
      : path_(path),
        folder_(std::move(folder)),
        limit_(path),
        file_(H5Fopen(path.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT)) {}

  void run() {
    check(file_ >= 0);
    std::vector<std::string> names;
    const H5O_iterate2_t collect = [](hid_t, const char* name, const H5O_info2_t* about, void* found) {
      if (about->type == H5O_TYPE_DATASET) static_cast<std::vector<std::string>*>(found)->emplace_back(name);
      return 0;
    };
    check(H5Ovisit3(file_, H5_INDEX_NAME, H5_ITER_INC, collect, &names, H5O_INFO_BASIC) >= 0);
    make_folder(folder_);
    for (const std::string& name : names) convert(name);
  }

 private:
  void check(bool succeeded) const {
    if (succeeded) return;
    std::string reason = "it is damaged";
    const H5E_walk2_t keep_first = [](unsigned depth, const H5E_error2_t* error, void* text) {
      if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(text) = error->desc;
      return 0;
    };
    H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_first, &reason);
    throw Error("cannot read {} as HDF5: {}", path_.string(), reason);
  }

  void convert(std::string name) {
    const Handle values(H5Dopen2(file_, name.c_str(), H5P_DEFAULT));
    check(values >= 0);
    const Handle space(H5Dget_space(values));
    const Handle storage(H5Dget_create_plist(values));
    const Handle type(H5Tget_native_type(Handle(H5Dget_type(values)), H5T_DIR_ASCEND));
    if (H5Pget_external_count(storage) > 0 || H5Pget_layout(storage) == H5D_VIRTUAL)
      throw Error("{} in {} is stored in other files; copy it into one with h5repack", name, path_.string());
    require_filters(name, storage);
    std::vector<hsize_t> sides(std::max(H5Sget_simple_extent_ndims(space), 0));
    H5Sget_simple_extent_dims(space, sides.data(), nullptr);
    if (sides.empty() || std::ranges::count(sides, 0) > 0) return;
    auto bytes = static_cast<double>(H5Tget_size(type));
    for (const hsize_t side : sides) bytes *= static_cast<double>(side);
    limit_.add(bytes);

    std::ranges::replace(name, '/', '_');
    OutputFile copy(folder_ / (name + ".npy"));
    if (H5Tis_variable_str(type) > 0) {
      copy_texts(values, type, space, {sides.begin(), sides.end()}, copy);
    } else {
      // What is neither numbers nor text becomes a header alone, so that messages can still list it.
      copy.write(npy_header(hdf5_element_type(type), {sides.begin(), sides.end()}, false));
      if (hdf5_element_type(type).width > 0)
        copy_rows(values, type, space, sides, static_cast<size_t>(bytes) / sides[0], copy);
    }
    copy.close();
  }

  // h5py's LZF, Blosc and the like are plug-ins, which only the program that wrote the file has.
  void require_filters(const std::string& name, hid_t storage) const {
    for (int at = 0; at < H5Pget_nfilters(storage); ++at) {
      std::array<char, 64> kind{};
      const H5Z_filter_t filter =
          H5Pget_filter2(storage, at, nullptr, nullptr, nullptr, kind.size() - 1, kind.data(), nullptr);
      if (H5Zfilter_avail(filter) > 0) continue;
      throw Error(
          "{} in {} is compressed by the plug-in {:?}, which is not read; save it again from h5py with "
          "compression=\"gzip\", or with none",
          name, path_.string(), std::string(kind.data()));
    }
  }

  // Some rows at a time, since the whole may be larger than memory.
  void copy_rows(hid_t values, hid_t type, hid_t space, std::vector<hsize_t> sides, size_t row_bytes,
                 OutputFile& copy) const {
    constexpr size_t kPieceBytes = 64 << 20;
    const hsize_t rows = sides[0];
    for (std::vector<hsize_t> start(sides.size()); start[0] < rows; start[0] += sides[0]) {
      sides[0] = std::min<hsize_t>(rows - start[0], 1 + kPieceBytes / row_bytes);
      std::string piece(sides[0] * row_bytes, 0);
      const Handle in_memory(H5Screate_simple(static_cast<int>(sides.size()), sides.data(), nullptr));
      H5Sselect_hyperslab(space, H5S_SELECT_SET, start.data(), nullptr, sides.data(), nullptr);
      check(H5Dread(values, type, in_memory, space, H5P_DEFAULT, piece.data()) >= 0);
      copy.write(piece);
    }
  }

  void copy_texts(hid_t values, hid_t type, hid_t space, const std::vector<int64_t>& shape, OutputFile& copy) {
    std::vector<char*> read(H5Sget_simple_extent_npoints(space));
    check(H5Dread(values, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, static_cast<void*>(read.data())) >= 0);
    std::vector<std::string> texts;
    size_t width = 1;
    for (const char* text : read) width = std::max(width, texts.emplace_back(text != nullptr ? text : "").size());
    H5Treclaim(type, space, H5P_DEFAULT, static_cast<void*>(read.data()));
    const ElementType padded = parse_element_type(fmt::format("S{}", width));
    limit_.add(static_cast<double>(padded.width) * static_cast<double>(texts.size()));
    copy.write(npy_header(padded, shape, false));
    for (std::string& text : texts) {
      text.resize(padded.width);
      copy.write(text);
    }
  }

  Path path_;
  Path folder_;
  ExpansionLimit limit_;
  Handle file_;
};

}  // namespace

Path hdf5_as_npy_folder(const Path& path) {
  require_file(path);
  return derived_from(path, [&](const Path& folder) {
    static std::mutex library;  // It is not built for threads.
    const std::scoped_lock alone(library);
    H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
    Converter(path, folder).run();
  });
}

}  // namespace flashcaps::io
