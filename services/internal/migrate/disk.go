package migrate

import (
	"fmt"
	"io/fs"
	"os"
	"reflect"
)

// FolderOnDisk returns the folder behind files, or "" if they are not on disk.
func FolderOnDisk(files fs.FS) string {
	if files == nil {
		return ""
	}
	if reflect.TypeOf(files) == reflect.TypeOf(os.DirFS("")) { // it is its folder's name, and that may be yet to come
		return fmt.Sprint(files)
	}
	top, err := files.Open(".")
	if err != nil {
		return ""
	}
	defer top.Close()
	if onDisk, ok := top.(*os.File); ok { // as from fs.Sub or an os.Root
		return onDisk.Name()
	}
	return ""
}
