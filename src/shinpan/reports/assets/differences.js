// The words in which one output differs from another, as stretches for marks.js.

const MAX_DIFF_CELLS = 4_000_000; // word pairs; past this, two texts are left unmarked
const MIN_SHARED = 0.3; // where less is shared, marks would only hide the text
const segmenter = new Intl.Segmenter(undefined, { granularity: "word" });

function wordsOf(text) {
  return Array.from(segmenter.segment(text), (part) => part.segment);
}

// For each word of `own`, whether it is in the longest sequence that the two lists share.
function sharedWords(own, other) {
  const width = other.length + 1;
  const longest = new Uint16Array((own.length + 1) * width);
  for (let i = own.length - 1; i >= 0; i--) {
    for (let j = other.length - 1; j >= 0; j--) {
      const at = i * width + j;
      longest[at] = own[i] === other[j] ? longest[at + width + 1] + 1 : Math.max(longest[at + width], longest[at + 1]);
    }
  }
  const shared = own.map(() => false);
  for (let i = 0, j = 0; i < own.length && j < other.length; ) {
    if (own[i] === other[j]) [shared[i], i, j] = [true, i + 1, j + 1];
    else if (longest[(i + 1) * width + j] >= longest[i * width + j + 1]) i++;
    else j++;
  }
  return shared;
}

// The words of `text` that `otherText` lacks, and the spaces between them.
function differences(text, otherText) {
  if (text === otherText) return [];
  const [own, other] = [wordsOf(text), wordsOf(otherText)];
  if (own.length * other.length > MAX_DIFF_CELLS) return [];
  const shared = sharedWords(own, other);
  const solid = (words) => words.filter((word) => word.trim()).length;
  if (solid(own.filter((_, at) => shared[at])) < MIN_SHARED * Math.min(solid(own), solid(other))) return [];
  let end = 0;
  return own.flatMap((word, at) => {
    const start = end;
    end += Array.from(word).length;
    const differs = word.trim() ? !shared[at] : shared[at - 1] === false && shared[at + 1] === false;
    return differs ? [{ start, end, kind: "differs" }] : [];
  });
}
