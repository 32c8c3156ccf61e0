// libFuzzer's entry point for every parser that we wrote. FLASHCAPS_FUZZ_TARGET picks one; scripts/fuzz.py runs them.
#include <functional>

#include "data/image_axes.h"
#include "data/labels.h"
#include "data/layouts/columns.h"
#include "io/array_formats.h"
#include "io/npy.h"
#include "io/packed.h"
#include "io/raster.h"
#include "io/safetensors_format.h"

namespace flashcaps {
namespace {

// Reads the last element, where a wrong shape or stride would reach outside the file.
void read_corner(io::Array array) {
  if (array.size() == 0 || !(array.type.is_number() || array.type.is_text())) return;
  while (array.rank() > 0) array = array.row(array.shape[0] - 1);
  array.text();
}

void use(const io::Array& array) {
  read_corner(array);
  for (const data::AxisHints& hints : {data::AxisHints{}, {.count = 2, .count_last = true, .planar = true}}) {
    try {
      read_corner(data::as_images(array, "", {}, hints));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer.
    }
  }
}

void use_all(const io::NamedArrays& arrays) {
  for (const auto& [name, array] : arrays) use(array);
}

void read_table(const io::Bytes& text, const char* name) {
  const data::Table table(text, name, {}, [](const std::string& path) { return path.size() == 2; });
  const data::Columns columns(table, {});
  if (columns.label_keys().empty()) return;
  const data::Reading::Part part = columns.part(columns.label_keys().front());
  data::Cells cells;
  for (io::CsvReader rows = table.rows(), before = rows; table.next(rows, cells); before = rows) {
    for (const std::string& label : part.labels)
      data::with_numbers_merged({io::without_json_wrapping(data::value_in(cells[table.column(label)]))});
    if (!part.pixels.empty()) use(table.pixels(before, part.pixels));
  }
}

// The first two bytes give the bits of a value and the values in a row.
void unpack(const io::Bytes& file) {
  io::Cursor cursor(file, "");
  const auto bits = static_cast<int64_t>(9 + cursor.number(1) % 7);
  const auto values = static_cast<int64_t>(1 + cursor.number(1));
  io::unpack_bits(cursor.rest().view, values, bits);
}

const std::map<std::string, std::function<void(const io::Bytes&)>>& targets() {
  static const std::map<std::string, std::function<void(const io::Bytes&)>> by_name{
      {"idx", [](const io::Bytes& file) { use(io::parse_idx(file, "")); }},
      {"npy", [](const io::Bytes& file) { use(io::parse_npy(file, "")); }},
      {"pickle", [](const io::Bytes& file) { use_all(io::parse_pickle(file, "")); }},
      {"safetensors", [](const io::Bytes& file) { use_all(io::parse_safetensors(file, "").arrays); }},
      {"ts", [](const io::Bytes& file) { use_all(io::parse_ts(file, "")); }},
      {"cifar", [](const io::Bytes& file) { use_all(io::parse_cifar(file, "", 1)); }},
      {"csv", [](const io::Bytes& file) { read_table(file, "a.csv"); }},
      {"list", [](const io::Bytes& file) { read_table(file, "a.txt"); }},
      {"json", [](const io::Bytes& file) { read_table(file, "a.json"); }},
      {"jsonl", [](const io::Bytes& file) { read_table(file, "a.jsonl"); }},
      {"bmp", [](const io::Bytes& file) { io::decode_bmp(file, ""); }},
      {"pnm", [](const io::Bytes& file) { io::decode_pnm(file, ""); }},
      {"packed", unpack}};
  return by_name;
}

}  // namespace
}  // namespace flashcaps

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t count) {
  static const auto& parse = flashcaps::targets().at(std::getenv("FLASHCAPS_FUZZ_TARGET"));
  try {
    parse({{bytes, count}});
  } catch (const flashcaps::Error&) {
    return 0;
  }
  return 0;
}
