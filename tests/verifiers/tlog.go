// Checks a log or a proof with the trees and notes of Go's checksum database.
//
//	tlog KEY DIR                      prints how many checkpoints and hand-overs it checked
//	tlog KEY PROOF_FILE [CHECKPOINT]  the second file is the earlier end of a consistency proof
//
// It exits with 1 where Go's library refuses something, and panics on input that it cannot parse.
package main

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

func main() {
	key, path := os.Args[1], os.Args[2]
	if must(os.Stat(path)).IsDir() {
		checkLog(key, path)
	} else {
		checkProof(key, path, os.Args[3:])
	}
}

func checkLog(key, folder string) {
	var stored []tlog.Hash
	reader := tlog.HashReaderFunc(func(indexes []int64) (hashes []tlog.Hash, _ error) {
		for _, index := range indexes {
			hashes = append(hashes, stored[index])
		}
		return
	})
	var size, checkpoints, handovers int64
	for _, segment := range must(filepath.Glob(filepath.Join(folder, "0*"))) {
		nextKey := key
		for _, line := range lines(read(segment)) {
			leaf := tlog.RecordHash([]byte(line))
			if !strings.HasPrefix(line, "{") {
				leaf = must(tlog.ParseHash(line))
			} else if fields := parse(line); fields.Type == "checkpoint" {
				if tree(open(fields.Note, key)) != (tlog.Tree{N: size, Hash: must(tlog.TreeHash(size, reader))}) {
					refuse(fmt.Errorf("line %d states another tree", size))
				}
				checkpoints++
			} else if fields.Handover != "" {
				nextKey = lines(open(fields.Handover, key))[1]
				handovers++
			}
			stored = append(stored, must(tlog.StoredHashesForRecordHash(size, leaf, reader))...)
			size++
		}
		key = nextKey
	}
	fmt.Println(checkpoints, handovers)
}

func checkProof(key, path string, earlier []string) {
	head, checkpoint, _ := strings.Cut(read(path), "\n\n")
	var extra []string
	var number int64
	var hashes []tlog.Hash
	for _, line := range lines(head)[1:] {
		switch name, value, _ := strings.Cut(line, " "); name {
		case "extra":
			extra = lines(string(must(base64.StdEncoding.DecodeString(value))))
		case "index", "old":
			number = must(strconv.ParseInt(value, 10, 64))
		default:
			hashes = append(hashes, must(tlog.ParseHash(line)))
		}
	}
	for _, line := range extra {
		if handover := parse(line).Handover; handover != "" {
			key = lines(open(handover, key))[1]
		}
	}
	signed := tree(open(checkpoint, key))
	if len(earlier) == 0 {
		refuse(tlog.CheckRecord(hashes, signed.N, signed.Hash, number, tlog.RecordHash([]byte(extra[0]))))
	} else {
		refuse(tlog.CheckTree(hashes, signed.N, signed.Hash, number, tree(read(earlier[0])).Hash))
	}
}

// The text of a note that the key signed.
func open(signed, key string) string {
	opened, err := note.Open([]byte(signed), note.VerifierList(must(note.NewVerifier(key))))
	refuse(err)
	return opened.Text
}

func tree(checkpoint string) tlog.Tree {
	text := lines(checkpoint)
	return tlog.Tree{N: must(strconv.ParseInt(text[1], 10, 64)), Hash: must(tlog.ParseHash(text[2]))}
}

func parse(line string) (fields struct{ Type, Note, Handover string }) {
	must(line, json.Unmarshal([]byte(line), &fields))
	return
}

func lines(text string) []string {
	return strings.Split(strings.TrimSuffix(text, "\n"), "\n")
}

func read(path string) string {
	return string(must(os.ReadFile(path)))
}

func refuse(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
