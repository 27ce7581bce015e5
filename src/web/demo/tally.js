// Counts what became of numbered messages, from confirmations and arrivals alone.

/** A confirmed message that has not arrived after this long counts as lost, until it does arrive. */
const LOST_AFTER_MS = 4000;

export class Tally {
  #counts = { delivered: 0, doubled: 0, reordered: 0 };
  #lastNumber = 0;
  /** When each message that has not arrived was confirmed. @type {Map<number, number>} */
  #outstanding = new Map();
  /** @type {Map<string, number>} */
  #highest = new Map();

  /** The number for the next message. */
  next() {
    this.#outstanding.set(++this.#lastNumber, Infinity);
    return this.#lastNumber;
  }

  /** @param {number} number @param {number} now */
  confirmed(number, now) {
    if (this.#outstanding.has(number)) this.#outstanding.set(number, now);
  }

  /** @param {string} channel @param {number} number */
  arrived(channel, number) {
    if (!this.#outstanding.delete(number)) {
      this.#counts.doubled++;
      return;
    }
    this.#counts.delivered++;
    if (number < (this.#highest.get(channel) ?? 0)) this.#counts.reordered++;
    else this.#highest.set(channel, number);
  }

  /** @param {number} now */
  counts(now) {
    const { delivered, doubled, reordered } = this.#counts;
    const lost = [...this.#outstanding.values()].filter((at) => now - at > LOST_AFTER_MS).length;
    return { delivered, lost, doubled, reordered };
  }
}
