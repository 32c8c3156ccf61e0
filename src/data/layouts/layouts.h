// The ways in which people keep images and labels. Each layout guesses how the files could be read, and recognise.cpp
// chooses among the guesses.
#pragma once

#include "data/reader/reader.h"

namespace flashcaps::data {

// Recognises the layout of a file, a folder or an archive. Throws if several are plausible, or the likeliest is
// refuted.
Catalog read_layout(const io::Path& path, const ReadOptions& options);

// The same, but a folder of images or a file of arrays may lack labels. Unless `strict`, so may one whose labels
// cannot be read.
Catalog read_layout_or_images(const io::Path& path, const ReadOptions& options, bool strict);

// What a layout throws when it finds images and no labels.
class MissingLabels : public Error {
 public:
  using Error::Error;
};

// One reading of some of the files, and what came of it.
struct Guess {
  enum class Standing : uint8_t {
    kAside,     // By its name or its contents it gives no labels, so it is only mentioned.
    kPossible,  // The user must choose it, unless another guess agrees.
    kLikely,
    kLeading,  // By its name it is the data's own list of labels, which comes before any folders.
  };

  std::string name;      // For messages: "the folders in data/", "data/labels.csv".
  io::Path path;         // To give as the data, to choose it.
  std::string settings;  // That choose it among other readings of the same files.
  Standing standing = Standing::kLikely;

  Catalog catalog;  // With its reading. After a failure, it holds what could be read.
  std::exception_ptr failure;
  std::string refutation;  // The cause, if a check has found one.
  bool is_merged = false;  // Another guess says the same, or has taken it in.

  bool has_class_folders() const { return catalog.reading.has_class_folders(); }
  void attempt(const std::function<void()>& read);
};
using Guesses = std::vector<Guess>;

// CLASS/* or SPLIT/CLASS/*, perhaps within a wrapping folder or in several parts.
Guesses guess_folders(DataFiles& files, const ReadOptions& options);
// The user's pattern alone, if there is one; or else those that find classes in the files' names.
Guesses guess_patterns(DataFiles& files, const ReadOptions& options, const std::string& label_pattern);
Guesses guess_tables(DataFiles& files, const ReadOptions& options);
// Arrays, IDX and CIFAR files.
Guesses guess_arrays(const DataFiles& files, const ReadOptions& options);

// For a file that the user names. Nothing if it is not of their kind.
Guesses guess_table_file(const io::Path& file, DataFiles& files, const ReadOptions& options);
Guesses guess_array_file(const io::Path& file, const ReadOptions& options);

// The images in an IDX or array file, or in a folder's .npy files that are named as images, with or without labels.
// None if it is none of these.
std::vector<ImageSource> unlabelled_arrays(const io::Path& file, const ReadOptions& options);

}  // namespace flashcaps::data
