// One object file with relative references needs little linking: its sections get addresses, and a loader gets tables
// to find them by. Every address is also the offset in the file.

#include "targets/llvm/code_object.h"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <vector>

#include "support/arithmetic.h"
#include "support/error.h"

namespace tw::llvm {
namespace {

constexpr int64_t kPage = 4096;
constexpr size_t kSegments = 6;

enum Relocation : uint8_t { Relative32 = 4, Relative64 = 5, RelativeLow = 10, RelativeHigh = 11 };

template <class T>
std::string bytes_of(const std::vector<T>& items) {
  return {reinterpret_cast<const char*>(items.data()), items.size() * sizeof(T)};
}

template <class T>
std::vector<T> items_in(std::string_view bytes) {
  std::vector<T> items(bytes.size() / sizeof(T));
  bytes.copy(reinterpret_cast<char*>(items.data()), items.size() * sizeof(T));
  return items;
}

class Linker {
 public:
  explicit Linker(std::string_view object)
      : object_(object),
        header_(items_in<Elf64_Ehdr>(object.substr(0, sizeof(Elf64_Ehdr))).at(0)),
        inputs_(items_in<Elf64_Shdr>(object.substr(header_.e_shoff, header_.e_shnum * sizeof(Elf64_Shdr)))) {}

  std::string link() && {
    const size_t note = copy_sections([](const Elf64_Shdr& input) { return input.sh_type == SHT_NOTE; });
    const size_t constants =
        copy_sections([](const Elf64_Shdr& input) { return input.sh_type == SHT_PROGBITS && !is_code(input); });
    end_page();
    const size_t code = copy_sections(is_code);
    end_page();
    relocate();
    const size_t tables = sections_.size();
    const std::vector<Elf64_Dyn> entries = add_symbol_tables();
    end_page();
    const size_t dynamic = add(".dynamic",
                               {.sh_type = SHT_DYNAMIC,
                                .sh_flags = SHF_ALLOC | SHF_WRITE,
                                .sh_link = static_cast<Elf64_Word>(tables),
                                .sh_addralign = 8,
                                .sh_entsize = sizeof(Elf64_Dyn)},
                               bytes_of(entries));

    const auto segment = [&](Elf64_Word type, Elf64_Word flags, uint64_t start, size_t last) {
      const uint64_t size = sections_[last].sh_offset + sections_[last].sh_size - start;
      return Elf64_Phdr{type, flags, start, start, start, size, size, type == PT_LOAD ? kPage : uint64_t{4}};
    };
    const auto start = [&](size_t section) { return sections_[section].sh_offset; };
    return finish({
        segment(PT_LOAD, PF_R, 0, code - 1),
        segment(PT_LOAD, PF_R | PF_X, start(code), tables - 1),
        segment(PT_LOAD, PF_R, start(tables), dynamic - 1),
        segment(PT_LOAD, PF_R | PF_W, start(dynamic), dynamic),
        segment(PT_DYNAMIC, PF_R | PF_W, start(dynamic), dynamic),
        segment(PT_NOTE, PF_R, start(note), constants - 1),
    });
  }

 private:
  static bool is_code(const Elf64_Shdr& input) { return (input.sh_flags & SHF_EXECINSTR) != 0; }

  [[nodiscard]] std::string_view contents(const Elf64_Shdr& input) const {
    return object_.substr(input.sh_offset, input.sh_size);
  }

  void pad_to(int64_t alignment) { image_.resize(round_up(std::ssize(image_), std::max<int64_t>(alignment, 1))); }
  void end_page() { pad_to(kPage); }

  /// Gives the section's index.
  size_t add(const std::string& name, Elf64_Shdr section, std::string_view bytes) {
    pad_to(static_cast<int64_t>(section.sh_addralign));
    section.sh_name = names_.size();
    section.sh_offset = image_.size();
    section.sh_addr = (section.sh_flags & SHF_ALLOC) != 0 ? image_.size() : 0;
    section.sh_size = bytes.size();
    image_ += bytes;
    names_ += name + '\0';
    sections_.push_back(section);
    return sections_.size() - 1;
  }

  /// Copies the chosen sections that a GPU needs, and gives the index of the first.
  size_t copy_sections(bool (*chosen)(const Elf64_Shdr&)) {
    const size_t first = sections_.size();
    for (size_t index = 0; index < inputs_.size(); ++index) {
      const Elf64_Shdr& input = inputs_[index];
      if ((input.sh_flags & SHF_ALLOC) == 0 || !chosen(input)) continue;
      ensure((input.sh_flags & SHF_WRITE) == 0, "a code object has writable data");
      const std::string_view name = contents(inputs_[header_.e_shstrndx]).substr(input.sh_name);
      placed_[index] = add(std::string(name.substr(0, name.find('\0'))), input, contents(input));
    }
    ensure(sections_.size() > first, "a code object lacks metadata, descriptors or code");
    return first;
  }

  [[nodiscard]] Elf64_Sym placed(Elf64_Sym symbol) const {
    const auto found = placed_.find(symbol.st_shndx);
    ensure(found != placed_.end(), "a code object uses a symbol that it does not define");
    symbol.st_shndx = found->second;
    symbol.st_value += sections_[found->second].sh_addr;
    return symbol;
  }

  void relocate() {
    for (const Elf64_Shdr& input : inputs_) {
      if (input.sh_type != SHT_RELA || !placed_.contains(input.sh_info)) continue;
      const auto symbols = items_in<Elf64_Sym>(contents(inputs_[input.sh_link]));
      for (const Elf64_Rela& entry : items_in<Elf64_Rela>(contents(input))) {
        const uint64_t type = ELF64_R_TYPE(entry.r_info);
        ensure(type == Relative32 || type == Relative64 || type == RelativeLow || type == RelativeHigh,
               "a code object has a reference that is not relative");
        const uint64_t place = sections_[placed_.at(input.sh_info)].sh_addr + entry.r_offset;
        uint64_t distance = placed(symbols.at(ELF64_R_SYM(entry.r_info))).st_value + entry.r_addend - place;
        if (type == RelativeHigh) distance >>= 32;
        std::memcpy(&image_[place], &distance, type == Relative64 ? 8 : 4);
      }
    }
  }

  /// Adds the names, the global symbols and their hash table, and gives the dynamic section that points to them.
  std::vector<Elf64_Dyn> add_symbol_tables() {
    const Elf64_Shdr& table = *std::ranges::find(inputs_, Elf64_Word{SHT_SYMTAB}, &Elf64_Shdr::sh_type);
    std::vector<Elf64_Sym> symbols(1);
    for (const Elf64_Sym& symbol : items_in<Elf64_Sym>(contents(table))) {
      if (ELF64_ST_BIND(symbol.st_info) != STB_LOCAL) symbols.push_back(placed(symbol));
    }
    // With one bucket, the chain runs from the last symbol down to the first.
    const auto count = static_cast<Elf64_Word>(symbols.size());
    std::vector<Elf64_Word> chain = {1, count, count - 1, STN_UNDEF};
    for (Elf64_Word index = 1; index < count; ++index) chain.push_back(index - 1);

    const Elf64_Word strings =
        add(".dynstr", {.sh_type = SHT_STRTAB, .sh_flags = SHF_ALLOC}, contents(inputs_[table.sh_link]));
    const Elf64_Word exported = add(".dynsym",
                                    {.sh_type = SHT_DYNSYM,
                                     .sh_flags = SHF_ALLOC,
                                     .sh_link = strings,
                                     .sh_info = 1,
                                     .sh_addralign = 8,
                                     .sh_entsize = sizeof(Elf64_Sym)},
                                    bytes_of(symbols));
    const size_t hash = add(
        ".hash", {.sh_type = SHT_HASH, .sh_flags = SHF_ALLOC, .sh_link = exported, .sh_addralign = 4, .sh_entsize = 4},
        bytes_of(chain));
    return {{DT_SYMTAB, {sections_[exported].sh_addr}}, {DT_SYMENT, {sizeof(Elf64_Sym)}},
            {DT_STRTAB, {sections_[strings].sh_addr}},  {DT_STRSZ, {sections_[strings].sh_size}},
            {DT_HASH, {sections_[hash].sh_addr}},       {DT_NULL, {0}}};
  }

  /// Adds the names of the sections, and fills in the headers.
  std::string finish(const std::vector<Elf64_Phdr>& segments) {
    ensure(segments.size() == kSegments, "the segments do not fill their table");
    Elf64_Ehdr header = header_;
    header.e_shstrndx = add(".shstrtab", {.sh_type = SHT_STRTAB}, names_ + ".shstrtab" + '\0');
    pad_to(8);
    header.e_type = ET_DYN;
    header.e_phoff = sizeof(Elf64_Ehdr);
    header.e_phentsize = sizeof(Elf64_Phdr);
    header.e_phnum = kSegments;
    header.e_shoff = image_.size();
    header.e_shnum = sections_.size();
    const std::string start = bytes_of(std::vector{header}) + bytes_of(segments);
    return image_.replace(0, start.size(), start) + bytes_of(sections_);
  }

  std::string_view object_;
  Elf64_Ehdr header_;
  std::vector<Elf64_Shdr> inputs_;

  std::string image_ = std::string(sizeof(Elf64_Ehdr) + kSegments * sizeof(Elf64_Phdr), '\0');
  std::vector<Elf64_Shdr> sections_ = {{}};
  std::string names_ = std::string(1, '\0');
  /// The new index of each section that has been copied.
  std::map<size_t, size_t> placed_;
};

}  // namespace

std::string link_code_object(std::string_view object) { return Linker(object).link(); }

}  // namespace tw::llvm
